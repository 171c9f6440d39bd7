"""Random clusters, and random faults in them. Nothing here knows how a verdict is reached."""

import math
import random
from dataclasses import dataclass, field

from tests.support.gallery.machines import GALLERY, Machine

BANDWIDTH, LATENCY, DATA = "bandwidth", "latency", "data"
SENDING, RECEIVING, BOTH = "sending", "receiving", "both"
HOSTS, RANK, INSIDE, LINK, RACK, FABRIC = "hosts", "rank", "inside hosts", "link", "rack", "fabric"


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


@dataclass(frozen=True)
class Site:
    hosts: int
    per_host: int
    rack_size: int
    noise: float  # the standard deviation of one measurement
    machine: Machine | None = None  # of the gallery, whose rates and NVLink domains the hosts then have

    @classmethod
    def draw(cls, rng, most_hosts=512):
        hosts = min(most_hosts, int(log_uniform(rng, 2, most_hosts + 20)))
        # A scan of 4,000 ranks takes minutes to model, so 19 of 20 clusters have at most 512.
        per_host = rng.choice(
            [each for each in (1, 1, 2, 4, 8) if hosts * each <= max(512, hosts)] if rng.random() < 0.95 else [4, 8]
        )
        rack_size, noise = rng.choice([2, 4, 8, 16, 32]), rng.uniform(0.002, 0.05)
        machine = rng.choice(GALLERY)
        if rng.random() < 0.4 and machine.hosts_in_domain * machine.domains <= hosts <= 72:
            if machine.hosts_in_domain > 1:
                hosts, rack_size = machine.hosts_in_domain * machine.domains, machine.hosts_in_domain
            return cls(hosts, machine.gpus, rack_size, noise, machine)
        return cls(hosts, per_host, rack_size, noise)

    def nvlink_domain(self, host):
        return f"rack{self.rack(host)}" if self.machine and self.machine.hosts_in_domain > 1 else ""

    def name(self, host):
        return f"node{host}"

    def rack(self, host):
        return host // self.rack_size


@dataclass(frozen=True)
class Rhythm:
    """When a fault is there. Time is in steps of whatever measures it."""

    shape: str = "always"
    duty: float = 1.0
    period: float = 1.0
    phase: float = 0.0

    @classmethod
    def draw(cls, rng):
        shape = rng.choice(["always", "always", "always", "random", "periodic", "from some time", "until some time"])
        return cls() if shape == "always" else cls(shape, rng.uniform(0.05, 0.9), log_uniform(rng, 2, 40), rng.random())

    def is_on(self, time, span):
        """`span` is the time that was planned."""
        if self.shape == "random":
            return random.Random(f"{self.phase} {time}").random() < self.duty
        if self.shape == "periodic":
            return (time / self.period + self.phase) % 1 < self.duty
        if self.shape == "from some time":
            return time >= (1 - self.duty) * span
        return self.shape == "always" or time < self.duty * span


@dataclass
class Fault:
    harm: str
    place: str
    hosts: frozenset
    depth: float  # the share of the speed that is lost
    direction: str = BOTH
    rhythm: Rhythm = field(default_factory=Rhythm)
    local_rank: int = 0
    samples: int = 0  # that it could have touched, as the measurement goes on
    touched: int = 0

    @classmethod
    def draw(cls, rng, site, places):
        place = rng.choice(places)
        count = 1 if rng.random() < 0.6 or place == RANK else rng.randint(1, site.hosts)
        hosts = rng.sample(range(site.hosts), 2 if place == LINK else count)
        if place == RACK:
            hosts = [host for host in range(site.hosts) if site.rack(host) == site.rack(hosts[0])]
        harm = rng.choice([BANDWIDTH, BANDWIDTH, BANDWIDTH, LATENCY, DATA])
        depth = rng.uniform(0.02, 0.95)
        direction = rng.choice([SENDING, RECEIVING, BOTH, BOTH])
        return cls(harm, place, frozenset(hosts), depth, direction, Rhythm.draw(rng), rng.randrange(site.per_host))

    @property
    def guilty(self):
        return self.hosts if self.place in (HOSTS, RANK, INSIDE) else frozenset()

    @property
    def is_lone_and_steady(self):
        return self.place in (HOSTS, RANK, INSIDE) and len(self.hosts) == 1 and self.rhythm.shape == "always"

    @property
    def is_frequent(self):
        return self.touched and self.touched >= self.samples / 10


def draw_faults(rng, site, places):
    return [Fault.draw(rng, site, places) for _ in range(rng.choice([0, 0, 1, 1, 1, 1, 2, 3]))]


def is_deep(depth, tolerance, noise):
    return depth > max(2 * tolerance, 6 * noise)


@dataclass
class Case:
    """What was planted, and what the judge said."""

    site: Site
    faults: list
    guilty: set
    must_be_found: bool
    must_be_named: bool  # a lone steady bad host, with enough beside it
    must_pass: bool
    exit_code: int
    blamed: set
    said: str
    setup: str = ""
    is_hidden: bool = False  # a deep fault that is the same on everything at all times, where no rate is known

    @property
    def is_false_pass(self):
        return self.must_be_found and not self.exit_code

    @property
    def blames_innocent(self):
        return bool(self.blamed - self.guilty)

    @property
    def is_unnamed(self):
        return self.must_be_named and self.blamed != self.guilty

    @property
    def is_false_alarm(self):
        return self.must_pass and bool(self.exit_code)
