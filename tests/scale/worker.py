"""What the ranks of test_ranks.py run: python -m tests.scale.worker TASK FOLDER."""

import os
import signal
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

import fastgda
from fastgda import placement
from fastgda.scale import ranks
from fastgda.training import checkpoint
from tests.scale import cases

TASK, FOLDER, RANK = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])


def refusal(call, *others):
    try:
        call()
    except (ValueError, *others) as error:
        return str(error)
    return None


def fail_on_rank_1(_):
    if RANK == 1:
        raise ValueError("the tracker is down")


def mapped(graph):
    fastgda.io.write_graph(FOLDER / f"graph {RANK}", graph)
    return fastgda.io.read_graph(FOLDER / f"graph {RANK}")


def everything(names):
    found = {}
    for name in names:
        job = cases.JOBS[name]()
        for size in None, 100:
            result = job(batch_size=size)
            found[name, size] = cases.answer(result), result.report.plan
    if TASK == "all":
        found["float32"] = {name: cases.narrowed(name)().probabilities for name in cases.NARROWED}
        without_host = dist.new_group(backend="cuda:gloo")  # as one of NCCL is
        found["no host"] = cases.JOBS["auto"]()(distributed=without_host).report.ranks
    with ranks.joined(ranks.launched_group()):
        with mock.patch("torch.cuda.get_device_properties", lambda _: mock.Mock(uuid="the same")):
            found["one card"] = refusal(lambda: ranks.require_own_card(torch.device("cuda")))
        found["kernels"] = cases.kernels()[0]
        share = cases.share_of_a_ring()
        found["held"] = share.num_nodes, share.num_edges, share.adjacency.halo.size
    job, placement._COMPARED = cases.JOBS["auto"](), 1
    alone = {
        "other seeds": job(seed=RANK),
        "baseline": cases.messy("GCN", fastgda.BNM(rounds=1))(),
        "whole model": cases.messy("TAGConv", "auto")(),
    }
    for name, graph in {"in memory": job.args[1].clone(), "mapped": mapped(job.args[1])}.items():
        graph.x[77, 1] += RANK
        alone[name] = fastgda.adapt(job.args[0], graph)
    found["one raises"] = refusal(lambda: job(callback=fail_on_rank_1), ConnectionError)
    dist.barrier()
    found["other sizes"] = job(batch_size=200 if RANK else None).report.plan
    found["alone"] = {name: (r.report.ranks, r.report.notes) for name, r in alone.items()}
    if RANK == 0:
        found["one rank"] = job(distributed=False).report.ranks
    job.args[1].x[-1, 3] = torch.nan
    found["refusal"] = refusal(job)
    return found


def die_before_saving(round_number):
    """So that rank 0 has saved one round more than rank 1."""
    save = checkpoint.Checkpoint.save

    def dying(self, stage, state, done):
        if len(done) == round_number:
            os.kill(os.getpid(), signal.SIGKILL)
        save(self, stage, state, done)

    checkpoint.Checkpoint.save = dying


def resumable():
    found = {}
    for name in "graphcta", "gmmda", "auto":
        rounds, job = [], cases.JOBS[name]()
        progress = fastgda.Checkpoint(FOLDER / name, every=0)
        result = job(checkpoint=progress, callback=lambda r, rounds=rounds: rounds.append(r.number))
        found[name] = cases.answer(result), cases.answer(job()), rounds
    return found


if TASK == "die" and RANK == 1:
    die_before_saving(2)
names = cases.JOBS if TASK == "all" else ["auto", "graphcta, weighted", "gmmda, vectors"]
torch.save(resumable() if TASK in ("die", "resume") else everything(names), FOLDER / f"{RANK}.pt")
