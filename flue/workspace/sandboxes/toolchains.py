"""What compilers, package managers and test runners need from the user's environment and home folder."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from flue._util.processes import child_environment


class ToolFolder(NamedTuple):
    """A folder in which tools keep their files. The parts are paths inside it, separated by spaces."""

    default: str
    """Its path in the home folder when its variable is not set."""
    programs: str = ""
    """The parts that hold programs."""
    caches: str = ""
    """The parts that hold package caches. Credentials lie beside those, so the shell sees only the listed parts."""


FOLDERS = {
    "HOME": ToolFolder(
        "",
        programs=".asdf .bun/bin .conda/envs .deno/bin .dotnet .ghcup .local/bin .local/lib .local/pipx .opam .rbenv"
        " .rvm",
        caches=".bun/install/cache .bundle/cache .gem/ruby .hex/packages .ivy2/cache .m2/repository .m2/wrapper"
        " .npm/_cacache .npm/_npx .nuget/packages .pnpm-store .pub-cache/hosted .yarn/berry/cache",
    ),
    "XDG_CACHE_HOME": ToolFolder(
        ".cache",
        caches="Cypress bazelisk ccache composer coursier deno go-build golangci-lint ms-playwright node node-gyp pip"
        " pnpm pre-commit prek puppeteer pypoetry sccache uv yarn zig",
    ),
    "XDG_DATA_HOME": ToolFolder(
        ".local/share", programs="fnm gem hatch mise pipx uv/python uv/tools virtualenvs", caches="pnpm"
    ),
    "CARGO_HOME": ToolFolder(".cargo", programs="bin env", caches="git registry"),
    "GOPATH": ToolFolder("go", programs="bin src", caches="pkg"),
    "GRADLE_USER_HOME": ToolFolder(".gradle", programs="jdks", caches="caches wrapper"),
    "NVM_DIR": ToolFolder(".nvm", programs="."),
    "PYENV_ROOT": ToolFolder(".pyenv", programs="."),
    "RUSTUP_HOME": ToolFolder(".rustup", programs="."),
    "SDKMAN_DIR": ToolFolder(".sdkman", programs="."),
    "VOLTA_HOME": ToolFolder(".volta", programs="."),
}
"""The folders of toolchains, by the variable that can move each."""

PROGRAM_VARIABLES = """ANDROID_HOME ANDROID_SDK_ROOT ASDF_DATA_DIR ASDF_DIR CONDA_PREFIX DOTNET_ROOT GEM_HOME GEM_PATH
GIT_SSL_CAINFO GOBIN GOROOT JAVA_HOME M2_HOME MAVEN_HOME MISE_DATA_DIR NIX_SSL_CERT_FILE PIP_CERT RBENV_ROOT
UV_PYTHON_INSTALL_DIR"""
"""Variables that name a folder of programs, or another path that holds no secret."""

CACHE_VARIABLES = """CCACHE_DIR COREPACK_HOME DENO_DIR GOCACHE GOMODCACHE NUGET_PACKAGES PIP_CACHE_DIR
PLAYWRIGHT_BROWSERS_PATH PNPM_HOME POETRY_CACHE_DIR PRE_COMMIT_HOME UV_CACHE_DIR YARN_CACHE_FOLDER"""
"""Variables that name a package cache."""

SETTINGS_FILES = """.cargo/config.toml .config/go/env .config/mise/config.toml .config/pip/pip.conf .config/uv/uv.toml
.pip/pip.conf .python-version .tool-versions"""
"""Files in the home folder that choose a version or a mirror. The isolated shell gets those without a credential."""

_OTHER_VARIABLES = """AR CARGO_BUILD_JOBS CARGO_INCREMENTAL CC CFLAGS CGO_ENABLED CI CMAKE_PREFIX_PATH CONDA_DEFAULT_ENV
CPATH CPPFLAGS CXX CXXFLAGS GIT_AUTHOR_EMAIL GIT_AUTHOR_NAME GIT_COMMITTER_EMAIL GIT_COMMITTER_NAME GOARCH GOFLAGS GOOS
GOTOOLCHAIN LDFLAGS LD_LIBRARY_PATH LIBRARY_PATH MAKEFLAGS NODE_ENV NODE_OPTIONS NODE_PATH NO_COLOR PKG_CONFIG_PATH
PYENV_VERSION RBENV_VERSION RUSTFLAGS RUSTUP_TOOLCHAIN RUST_BACKTRACE SDKROOT SOURCE_DATE_EPOCH UV_PYTHON"""
_ALWAYS_PASSED = {*FOLDERS, *PROGRAM_VARIABLES.split(), *CACHE_VARIABLES.split(), *_OTHER_VARIABLES.split()}


def shell_environment(patterns: Iterable[str]) -> dict[str, str]:
    """The variables that a shell gets: the usual ones, and those that match one of the globs in `patterns`."""
    present = list(os.environ)
    asked_for = (name for pattern in patterns for name in present if fnmatchcase(name, pattern))
    return child_environment({name: os.environ[name] for name in (*_ALWAYS_PASSED.intersection(present), *asked_for)})
