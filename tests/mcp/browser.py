"""Stands in for the user's browser: it follows the redirects of an authorization server that asks no questions."""

import sys
import urllib.request

urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).close()
