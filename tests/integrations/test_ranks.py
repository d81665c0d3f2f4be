"""Several processes, with torch's DDP and with Accelerate."""

import json
import os
import socket

import pytest
from support import PROGRAMS, python


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_every_rank_uses_the_single_process_rates(tmp_path, processes):
    pytest.importorskip("accelerate", reason="needs the extra `test-torch`")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    python(
        *("-m", "torch.distributed.run", "--nproc-per-node", processes),
        *("--master-addr", "127.0.0.1", "--master-port", port),
        *(PROGRAMS / "ranks.py", tmp_path),
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
    )
    for rank in range(processes):
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (
            seen["ddp"] == seen["accelerate"] == pytest.approx([1 - t / 1000 for t in range(251)])
        )
        assert seen["ddp"][250] == 0.75
        # The mean loss is 5, 4, 4, 3, 3. Each rank alone would reduce at other times.
        assert seen["ddp plateau"] == seen["accelerate plateau"] == [1, 1, 0.5, 0.5, 0.25]
        assert seen["reloaded"] == 0.75 - 1e-3
        # NaN on one rank is no improvement on all of them, and text is an error on all.
        assert seen["nan"][0] == 0.125 and "not finite" in seen["nan"][1]
        assert "rank 0" in seen["text"] and "not a number" in seen["text"]
        assert ["2 times" in each and "per_update" in each for each in seen["prepared"]] == [
            True
        ] * (processes - 1)
        assert seen["sought"] == [0.5] and seen["accelerate steered"] == [[0.5], False, 2]
        assert seen["tokens"] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
        assert seen["own seek"][0] == 0.1 / processes and len(seen["own seek"]) == processes
        assert seen["bound"] == [1, 1, 0.5, 0.5, 0.25]
        steps, changes, last, messages = seen["steered"]
        assert seen["steered"] == json.loads((tmp_path / "0.json").read_text())["steered"]
        assert [change["kind"] for change in changes[:2]] == ["scale", "finish"] and last == [0]
        assert messages < steps / 4
