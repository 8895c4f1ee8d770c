"""The ACP SDK's JSON-RPC connection, without the rest of the SDK.

`import acp` builds hundreds of pydantic models, which takes longer than a whole run. The connection needs none of them,
so it is loaded through a second name for the SDK's folder, which has no `__init__`.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["Connection", "RequestError"]

if TYPE_CHECKING:
    from acp.connection import Connection
    from acp.exceptions import RequestError
else:
    sys.modules["_flue_acp"] = _package = ModuleType("_flue_acp")
    _package.__path__ = find_spec("acp").submodule_search_locations
    Connection = import_module("_flue_acp.connection").Connection
    RequestError = import_module("_flue_acp.exceptions").RequestError
