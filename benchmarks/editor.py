"""How fast the language server answers on a 2,000-line file, and whether its memory grows.

It drives `jaxrewrite lsp` over its pipes as an editor would. CPU time and memory are the server's own.
"""

import argparse
import asyncio
import os
import platform
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import psutil
from lsprotocol import types
from pygls.lsp.client import LanguageClient

DEBOUNCE = 0.02
"""Shorter than the default only to shorten the run. It is subtracted from each latency."""
BLOCK = '''

def gain_N(x, floor=1e-6):
    """Scale to unit power."""
    power = jnp.mean(x**2, axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(power + floor)


def smooth_N(samples, alpha):
    scale = 1.0
    level = samples[0]
    out = jnp.zeros_like(samples)
    for t in range(samples.shape[0]):
        level = alpha * samples[t] + (1 - alpha) * level
        out = out.at[t].set(scale * level)
    return out


def laplacian_N(grid):
    scale = 1.0
    rows, columns = grid.shape
    out = jnp.zeros_like(grid)
    for i in range(1, rows - 1):
        for j in range(1, columns - 1):
            around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
            out = out.at[i, j].set(scale * (around - 4 * grid[i, j]))
    return out


@jax.jit
def huber_N(error, delta):
    scale = 1.0
    if jnp.abs(error) < delta:
        loss = 0.5 * error**2
    else:
        loss = delta * (jnp.abs(error) - 0.5 * delta)
    return scale * loss


class Bank_N:
    def __init__(self, weights, name="bank"):
        self.weights = jnp.asarray(weights)
        self.name = f"{name}-N"

    def energies(self, frames):
        scale = 1.0
        out = []
        for frame in frames:
            out.append(scale * jnp.sum(gain_N(frame) * self.weights))
        return jnp.stack(out)


def report_N(samples, grid):
    level = smooth_N(gain_N(samples), 0.1)
    return {"level": level[-1], "edges": laplacian_N(grid).sum()}
'''
SCALE = "scale = "


def module(lines):
    """Blocks that one `main` calls, so that no function is independent of the others."""
    count = -(-lines // (BLOCK.count("\n") + 1))
    blocks = "".join(BLOCK.replace("N", str(number)) for number in range(count))
    calls = "".join(f"    print(report_{number}(samples, grid))\n" for number in range(count))
    return f"import jax\nimport jax.numpy as jnp\n{blocks}\n\ndef main(samples, grid):\n{calls}"


class Editor(LanguageClient):
    def __init__(self, uri, text):
        super().__init__("benchmark", "1")
        self.uri, self.lines, self.document_version = uri, text.splitlines(), 1
        self.published = asyncio.Queue()
        self.samples = defaultdict(list)
        self.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))

    async def start(self):
        await self.start_io(sys.executable, "-m", "jaxrewrite", "lsp")
        [self.server] = psutil.Process().children()
        lazy = types.CodeActionClientCapabilities(
            data_support=True, resolve_support=types.ClientCodeActionResolveOptions(["edit"])
        )
        capabilities = types.ClientCapabilities(text_document=types.TextDocumentClientCapabilities(code_action=lazy))
        options = {"debounce": round(DEBOUNCE * 1000)}
        await self.initialize_async(types.InitializeParams(capabilities, initialization_options=options))
        self.initialized(types.InitializedParams())
        await self.idle()

    def cpu_time(self):
        return sum(self.server.cpu_times()[:2])

    async def idle(self):
        before = None
        while before != (before := self.cpu_time()):
            await asyncio.sleep(0.8)

    @contextmanager
    def timing(self, name, waiting=0.0):
        wall, cpu = time.perf_counter(), self.cpu_time()
        yield
        self.samples[name].append((time.perf_counter() - wall - waiting, self.cpu_time() - cpu))

    async def diagnostics(self):
        while (params := await asyncio.wait_for(self.published.get(), 60)).version != self.document_version:
            pass
        return params.diagnostics

    async def set_scale(self, row, value):
        column = self.lines[row].index(SCALE) + len(SCALE)
        where = types.Range(types.Position(row, column), types.Position(row, len(self.lines[row])))
        self.lines[row] = self.lines[row][:column] + value
        self.document_version += 1
        document = types.VersionedTextDocumentIdentifier(self.document_version, self.uri)
        change = types.TextDocumentContentChangePartial(where, value)
        self.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        return await self.diagnostics()

    async def resolved_fix(self, where):
        document = types.TextDocumentIdentifier(self.uri)
        params = types.CodeActionParams(document, where, types.CodeActionContext([]))
        fix, *_ = await self.text_document_code_action_async(params)
        assert fix.is_preferred and (await self.code_action_resolve_async(fix)).edit.changes[self.uri]


async def measure(editor, text, edits):
    """Returns the resident memory in MB after each edit."""
    rows = [row for row, line in enumerate(editor.lines) if SCALE in line]
    with editor.timing("opening: all diagnostics"):
        editor.text_document_did_open(
            types.DidOpenTextDocumentParams(types.TextDocumentItem(editor.uri, "python", 1, text))
        )
        while len(await editor.diagnostics()) < len(rows):
            pass
    await editor.idle()
    chance, memory = random.Random(0), []
    for step in range(1, edits + 1):
        row = chance.choice(rows)
        if step % 10 == 3:
            with editor.timing("half-typed edit: diagnostics", DEBOUNCE):
                await editor.set_scale(row, f"({step} +")
        with editor.timing("edit: diagnostics", DEBOUNCE):
            found = await editor.set_scale(row, f"1.{step}")
        assert len(found) == len(rows), "each function that has a scale has one site"
        if step % 5 == 0:
            with editor.timing("list of actions, then resolved edit"):
                await editor.resolved_fix(next(one.range for one in found if one.range.start.line > row))
        if step % 50 == 0:
            # A pause lets the server go over the other functions, which the next edit then interrupts.
            await asyncio.sleep(0.5 + chance.random())
        memory.append(editor.server.memory_info().rss / 2**20)
    return memory


def show(samples, memory):
    print(f"{'ms':36}{'count':>6}{'median':>8}{'p95':>8}{'CPU median':>12}{'CPU p95':>9}")
    for name, pairs in samples.items():
        columns = [sorted(1000 * seconds for seconds in column) for column in zip(*pairs, strict=True)]
        wall, cpu = ((statistics.median(column), column[len(column) * 95 // 100]) for column in columns)
        print(f"{name:36}{len(pairs):6}{wall[0]:8.0f}{wall[1]:8.0f}{cpu[0]:12.0f}{cpu[1]:9.0f}")
    fifth = max(len(memory) // 5, 1)
    peaks = (f"{max(memory[start : start + fifth]):.1f}" for start in range(0, len(memory), fifth))
    print(f"peak resident MB in each {fifth} edits: {', '.join(peaks)}")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=2000)
    parser.add_argument("--edits", type=int, default=1000)
    arguments = parser.parse_args()
    text, load = module(arguments.lines), psutil.getloadavg()[0]
    with tempfile.TemporaryDirectory() as folder:
        editor = Editor(Path(folder, "signals.py").as_uri(), text)
        await editor.start()
        try:
            memory = await measure(editor, text, arguments.edits)
        finally:
            await editor.shutdown_async(None)
            editor.exit(None)
            await editor.stop()
    print(f"{len(editor.lines)} lines, {text.count('def ')} functions, {text.count(SCALE)} sites")
    print(f"{platform.machine()}, {os.cpu_count()} cores")
    print(f"load average {load:.1f} before and {psutil.getloadavg()[0]:.1f} after")
    show(editor.samples, memory)


if __name__ == "__main__":
    asyncio.run(main())
