"""Serves models with bittrue and its peers in turns, and checks the serving targets.

It needs Linux, wrk and h2load, and installs the peers in virtual environments of their own. All
runs on loopback. Run it on an idle machine. It fails on a wrong reply or a missed target.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import bittrue
import embeddings
import footprint
import over_grpc
from bittrue.runtime.thread_pool import available_cpus
from contest import Setup
from footprint import Verdict
from load import HEALTH_TARGET_MS, report_overload
from peers import random_inputs
from servers import Models, Server, bittrue_server, install_peers, kserve, mlserver
from traffic import Outcome, Request, drive, require_wrk

KEYWORDS, IMAGES = "mlperf_kws_int8", "mobilenet_v2_224_int8"
PARTS = ("http", "grpc", "embeddings")


class Case(NamedTuple):
    model: str
    form: str


SMALL, LARGE, BINARY = Case(KEYWORDS, "JSON"), Case(IMAGES, "JSON"), Case(IMAGES, "binary")


class Contest:
    """Every setup's outcome in each round. The peers do not run the binary case."""

    def __init__(self, models: Models, servers: dict[Setup, Server], threads: int) -> None:
        self._servers, self._threads = servers, threads
        self._model = bittrue.load(models[IMAGES], threads=threads)
        self._requests = {
            case: Request(case.model, models[case.model], binary=case.form == "binary")
            for case in (SMALL, LARGE, BINARY)
        }
        # A peer is held to its own first answer, which need not be the exact one.
        self._answers = {
            (case, setup): request.answer if setup.is_ours else request.answer_of(server)
            for case, request in self._requests.items()
            for setup, server in servers.items()
            if setup.is_ours or case != BINARY
        }
        self.outcomes: dict[Case, dict[Setup, list[Outcome]]] = defaultdict(dict)
        self.in_process: list[float] = []

    def run(self, rounds: int, seconds: int) -> None:
        for (case, setup), answer in self._answers.items():
            drive(self._servers[setup], self._requests[case], 1, answer=answer)
        for _ in range(rounds):
            for (case, setup), answer in self._answers.items():
                outcome = drive(self._servers[setup], self._requests[case], seconds, answer=answer)
                self.outcomes[case].setdefault(setup, []).append(outcome)
                # The server finishes what wrk left behind.
                self._requests[case].answer_of(self._servers[setup])
            self.in_process.append(self._in_process_rate(seconds / 2))

    def print_table(self) -> None:
        print("| Model | Body | Server | Mode | Requests/s | p99, ms | CPU a request, ms | Exact |")
        print("|---|---|---|---|---:|---:|---:|---|")
        for case, setups in self.outcomes.items():
            for setup, rounds in setups.items():
                is_exact = self._answers[case, setup] == self._requests[case].answer
                exact = "yes" if is_exact and not any(x.wrong for x in rounds) else "no"
                cpu = median(x.cpu_seconds / max(x.right, 1) for x in rounds) * 1e3
                print(
                    f"| `{case.model}` | {case.form} | {setup.server} | {setup.mode} "
                    f"| {median(x.rate for x in rounds):,.0f} "
                    f"| {median(x.p99_ms for x in rounds):.1f} | {cpu:.2f} | {exact} |"
                )
        rate = median(self.in_process)
        print(
            f"| `{IMAGES}` | | bittrue | in process, {self._threads} threads | {rate:,.0f} | | | |"
        )

    def verdicts(self) -> list[Verdict]:
        _, own = self._our_best(SMALL)
        p99 = median(x.p99_ms for x in own)
        lowest = median(min(x.p99_ms for x in turn) for turn in self._peer_turns(SMALL))
        failures = sum(
            outcome.wrong + outcome.refused
            for setups in self.outcomes.values()
            for rounds in setups.values()
            for outcome in rounds
        )
        return [
            self._ratio(SMALL, 2.5, "the best peer"),
            Verdict("Its p99", f"{p99:.1f} ms", f"under the peers' {lowest:.1f} ms", p99 < lowest),
            self._ratio(LARGE, 3, "the best peer"),
            self._ratio(BINARY, 0.8, "in process"),
            Verdict("Wrong or refused replies", str(failures), "0", not failures),
        ]

    def _ratio(self, case: Case, target: float, against: str) -> Verdict:
        """The median over the rounds, against whichever peer did best in each."""
        best = (max(x.rate for x in turn) for turn in self._peer_turns(case))
        others = self.in_process if case == BINARY else list(best)
        setup, own = self._our_best(case)
        ratio = median(x.rate / other for x, other in zip(own, others, strict=True))
        what = f"`{case.model}`, {case.form}, {setup.mode}"
        return Verdict(what, f"{ratio:.2f}x", f"{target}x {against}", ratio >= target)

    def _our_best(self, case: Case) -> tuple[Setup, list[Outcome]]:
        ours = (each for each in self.outcomes[case].items() if each[0].is_ours)
        return max(ours, key=lambda each: median(x.rate for x in each[1]))

    def _peer_turns(self, case: Case) -> list[tuple[Outcome, ...]]:
        peers = (rounds for setup, rounds in self.outcomes[case].items() if not setup.is_ours)
        return list(zip(*peers, strict=True))

    def _in_process_rate(self, seconds: float) -> float:
        """The better of one caller with batches, and a caller for each thread."""
        sample = random_inputs(self._model)

        def rate(batch: int) -> float:
            inputs = {name: np.concatenate([values] * batch) for name, values in sample.items()}
            started, samples = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < seconds:
                self._model.run(inputs)
                samples += batch
            return samples / elapsed

        with ThreadPoolExecutor(self._threads) as callers:
            apart = sum(callers.map(rate, [1] * self._threads))
        return max(apart, rate(8 * self._threads))


def start_servers(stack: ExitStack, models: Models, peers: Path, cpus: int) -> dict[Setup, Server]:
    """No server logs its requests."""
    threads, processes = f"{cpus} threads", f"{cpus} processes"
    flags = "--log-level=warning", f"--threads={cpus}"
    servers = {
        Setup("bittrue", mode): stack.enter_context(bittrue_server(models, *flags, flag))
        for mode, flag in ((threads, "--processes=1"), (processes, f"--processes={cpus}"))
    }
    for name, start in (("MLServer", mlserver), ("KServe", kserve)):
        for mode, counts in {"inline": (0, 0), threads: (0, cpus), processes: (cpus, 0)}.items():
            servers[Setup(name, mode)] = stack.enter_context(start(peers, models, *counts))
    return servers


def over_http(models: Models, peers: Path, cpus: int, rounds: int, seconds: int) -> list[Verdict]:
    with ExitStack() as stack:
        contest = Contest(models, start_servers(stack, models, peers, cpus), cpus)
        contest.run(rounds, seconds)
    contest.print_table()
    print(flush=True)
    held_up = report_overload(models, [256], 2 * seconds)
    target = f"exact, with health's p99 within {HEALTH_TARGET_MS} ms"
    return [
        *contest.verdicts(),
        Verdict("Under overload", "as above", target, held_up),
        footprint.idle(),
        footprint.per_worker(IMAGES, models[IMAGES]),
        footprint.growth(KEYWORDS, models[KEYWORDS]),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help=f"a folder with {KEYWORDS} and {IMAGES}")
    parser.add_argument(
        "--peers", type=Path, default=Path("build/peers"), help="for their installs"
    )
    parser.add_argument("--only", choices=PARTS, help="run this part alone")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="for each server in a round")
    options, cpus = parser.parse_args(), available_cpus()
    parts, turns = [options.only] if options.only else PARTS, (options.rounds, options.seconds)
    models = {name: options.models / name / "model.tflite" for name in (KEYWORDS, IMAGES)}
    if min(turns) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    if "http" in parts:
        require_wrk()
    if "grpc" in parts:
        over_grpc.require_h2load()
    if options.only != "embeddings":
        if missing := [str(path) for path in models.values() if not path.is_file()]:
            parser.error(f"cannot find {' or '.join(missing)}")
        install_peers(options.peers)

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    verdicts = []
    for part in parts:
        if part == "embeddings":
            verdicts += embeddings.run(cpus, *turns)
        else:
            run = over_http if part == "http" else over_grpc.run
            verdicts += run(models, options.peers, cpus, *turns)
        print()
    print("| What | Measured | Target | Met |\n|---|---:|---|---|")
    for what, measured, target, is_met in verdicts:
        print(f"| {what} | {measured} | {target} | {'yes' if is_met else 'no'} |")
    return int(not all(each.is_met for each in verdicts))


if __name__ == "__main__":
    sys.exit(main())
