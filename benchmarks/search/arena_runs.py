"""Stored simulations, and the search for a policy's best exploration scale."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.harness import resumed, timed
from benchmarks.search.arena_entrants import ENTRANTS, make_problem
from torchkb.bandits import Result, simulate


@dataclass(frozen=True)
class Heat:
    """A set of paired runs: every policy meets the same instances and random numbers."""

    runs: int
    seed: int
    data: Path | None
    device: str

    def play(self, policy, problem, scale=None):
        """The `Result` of a named policy on a named problem. None is its default scale."""

        def work():
            instances = make_problem(problem, self.runs, self.seed, self.data).to(self.device)
            entry = ENTRANTS[policy][0](instances, scale)
            result, seconds = timed(lambda: simulate(*entry, seed=self.seed), self.device)
            return {"seconds": seconds} | {name: x.tolist() for name, x in vars(result).items()}

        name = re.sub(r"\W+", "-", policy.lower()).strip("-")
        stored = resumed(f"arena/{self.runs}-runs-{self.seed}/{name}/{problem}-{scale}", work)
        return Result(**{name: torch.tensor(x) for name, x in stored.items() if name != "seconds"})

    def regret(self, policy, problem, scale=None):
        return self.play(policy, problem, scale).mean[-1].item()

    def tune(self, policy, problem):
        """The power of two with the least mean regret on these very runs.

        Steps of 4 go each way until regret is 10% above the best or stops changing. The step to
        the best scale's better neighbour is then halved.
        """
        start = round(math.log2(ENTRANTS[policy][1]))
        tried = {}

        def regret(power):
            return tried.setdefault(power, self.regret(policy, problem, 2.0**power))

        for step in (-2, 2):
            for power in range(start, start + 7 * step, step):
                flat = abs(regret(power) / tried.get(power - step, math.inf) - 1) < 0.01
                if tried[power] > 1.1 * min(tried.values()) or (flat and power != start):
                    break
        best = min(tried, key=tried.get)
        neighbour = min(best - 2, best + 2, key=lambda power: tried.get(power, math.inf))
        regret((best + neighbour) // 2)
        return 2.0 ** min(tried, key=tried.get)
