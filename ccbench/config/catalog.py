"""The groups of settings that each measuring command takes."""

from ccbench.config.accept import AcceptSettings
from ccbench.config.declare import settings_of
from ccbench.config.job import JobSettings
from ccbench.config.links import LinkLimits, LinkSettings
from ccbench.config.overlap import OverlapSettings
from ccbench.config.probe import ProbeSettings
from ccbench.config.sweep import SweepSettings

GROUPS: dict[str, tuple[type, ...]] = {
    "run": (SweepSettings, LinkLimits, JobSettings),
    "links": (LinkSettings, JobSettings),
    "overlap": (OverlapSettings, JobSettings),
    "probe": (ProbeSettings, JobSettings),
    "accept": (AcceptSettings, JobSettings),
    "info": (JobSettings,),
}

# Module systems set ROOT, HOME and the like for every package; a Kubernetes service sets PORT and SERVICE_*.
FOREIGN_VARIABLES = tuple(f"CCBENCH_{name}" for name in ("ROOT", "HOME", "DIR", "PATH", "HOST", "PORT", "VERSION"))


def known_variables() -> set[str]:
    ours = {setting.variable for groups in GROUPS.values() for setting in settings_of(*groups).values()}
    return ours | {"CCBENCH_CONFIG", *FOREIGN_VARIABLES}
