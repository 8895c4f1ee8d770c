"""What flue requires, and whether installed packages meet a list of requirements."""

import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import Distribution, distribution, distributions

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

FLUE_NAMES = ("flue", "flue-run")
"""In a script's dependencies, both mean the running flue. The package called `flue` on PyPI is someone else's."""

_DEVELOPMENT_EXTRAS = ("lint", "test")


def flue_requirements(extras: Iterable[str] = ()) -> list[Requirement]:
    return _requirements_of(distribution("flue-run"), extras)


def installed_extras() -> list[str]:
    extras = distribution("flue-run").metadata.get_all("Provides-Extra") or []
    for_users = [extra for extra in extras if extra not in _DEVELOPMENT_EXTRAS]
    return [extra for extra in for_users if not resolve_installed(_added_by(extra))[1]]


def without_flue(requirements: Iterable[Requirement]) -> list[Requirement]:
    """The requirements, with flue itself replaced by the packages of the extras that it names."""
    kept = []
    for requirement in requirements:
        if canonicalize_name(requirement.name) in FLUE_NAMES:
            kept += [added for extra in sorted(requirement.extras) for added in _added_by(extra)]
        else:
            kept.append(requirement)
    return kept


def resolve_installed(
    requirements: Iterable[Requirement], more_folders: Sequence[str] = ()
) -> tuple[dict[str, str], list[Requirement]]:
    """The installed versions of these packages and of all that they require, and the requirements that are not met."""
    versions: dict[str, str] = {}
    unmet = []
    waiting = [item for item in requirements if not item.marker or item.marker.evaluate()]
    seen = set(waiting)
    while waiting:
        requirement = waiting.pop()
        found = next(iter(distributions(name=requirement.name, path=[*sys.path, *more_folders])), None)
        if not found or requirement.url or not requirement.specifier.contains(found.version, prereleases=True):
            unmet.append(requirement)
            continue
        versions[canonicalize_name(requirement.name)] = found.version
        new = set(without_flue(_requirements_of(found, requirement.extras))) - seen
        seen |= new
        waiting += new
    return versions, unmet


def _added_by(extra: str) -> list[Requirement]:
    always = flue_requirements()
    return [requirement for requirement in flue_requirements([extra]) if requirement not in always]


def _requirements_of(package: Distribution, extras: Iterable[str]) -> list[Requirement]:
    """The package's requirements that apply to this platform and these extras, without their markers."""
    settings = [{"extra": extra} for extra in ("", *extras)]
    applying = []
    for line in package.requires or ():
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # old packages have some, which installers tolerate
            continue
        if not requirement.marker or any(map(requirement.marker.evaluate, settings)):
            requirement.marker = None
            applying.append(requirement)
    return applying
