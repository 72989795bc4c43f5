"""The CPU that each instrumentation adds to the real OpenAI SDK, in interleaved rounds."""

import argparse
import os
import resource
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median, quantiles

OURS = "otel-agent"
REFERENCE = "opentelemetry-instrumentation-genai-openai==1.3b0"
INSTRUMENTORS = {
    OURS: "otel_agent.instrumentor:AgentInstrumentor",
    REFERENCE: "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
    "openinference-instrumentation-openai==0.1.81": (
        "openinference.instrumentation.openai:OpenAIInstrumentor"
    ),
    "opentelemetry-instrumentation-openai==0.62.4": (
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor"
    ),
}
CASES = ("small", "agent", "unrelated", "agent+content", "stream")
OURS_ALONE = ("small+store", "agent+store", "small+noop", "agent+noop")
SHARED = ("openai", "opentelemetry-sdk", "opentelemetry-distro", "opentelemetry-exporter-otlp")
ROOT = Path(__file__).parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-agent" / "bench"
QUIET = {
    **os.environ,
    "TRACELOOP_TELEMETRY": "false",
    "TRACELOOP_ENRICH_TOKENS": "false",  # it would download a tokenizer
    **{f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")},
}


def environment(package: str) -> Path:
    """The `bin` folder of an environment with this package alone, and the SDKs that we have."""
    uv, folder = Path(sys.executable).with_name("uv"), CACHE / package.partition("==")[0]
    if not folder.exists():
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, folder], check=True)
    wanted = ["-e", str(ROOT)] if package == OURS else [package]
    pins = [f"{name}=={version(name)}" for name in SHARED]
    install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", folder]
    subprocess.run([*install, *wanted, *pins], check=True)
    return folder / "bin"


def start_up(folder: Path, *, disabled: bool) -> float:
    """CPU in µs of a script that uses no model SDK, under the launcher."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return (usage.ru_utime + usage.ru_stime) * 1e6

    switch = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "*"} if disabled else {}
    line = [folder / "opentelemetry-instrument", folder / "python", "-c", "pass"]
    before = spent()
    subprocess.run(line, env=QUIET | switch, check=True)
    return spent() - before


def show(case: str, pairs: dict[str, list[tuple[float, ...]]]) -> None:
    added = {name: [traced - bare for bare, traced in rounds] for name, rounds in pairs.items()}
    print(f"\n{case} (bare: {median(bare for bare, _ in pairs[OURS]):,.0f} µs)")
    for name, values in added.items():
        low, middle, high = quantiles(values, n=4)
        ratio = f"{middle / median(added[REFERENCE]):5.2f}x" if REFERENCE in added else ""
        print(f"  {name:52}{middle:10,.0f} µs  (quartiles {low:,.0f} to {high:,.0f})  {ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, *OURS_ALONE, "start-up"])
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--peers", type=int, default=3, help="how many peers to run")
    options = parser.parse_args()
    folders = {name: environment(name) for name in list(INSTRUMENTORS)[: options.peers + 1]}
    worker = Path(__file__).with_name("overhead_worker.py")
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                subprocess.Popen(
                    [folder / "python", worker, INSTRUMENTORS[name]],
                    env=QUIET,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for name, folder in folders.items()
        }

        def measure(name: str, case: str, number: int) -> tuple[float, ...]:
            if case == "start-up":
                folder = folders[name]
                return start_up(folder, disabled=True), start_up(folder, disabled=False)
            process = workers[name]
            assert process.stdin is not None and process.stdout is not None
            print(case, number, file=process.stdin, flush=True)
            bare, bare_thread, traced, traced_thread = map(float, process.stdout.readline().split())
            return bare, traced, bare_thread, traced_thread

        for case in options.cases:
            names = [OURS] if case in OURS_ALONE else list(folders)
            rounds = [
                {name: measure(name, case, number) for name in names}
                for number in range(options.rounds + 1)
            ]
            show(case, {name: [each[name][:2] for each in rounds[1:]] for name in names})
            if case in ("small", "agent"):
                on_thread = {name: [each[name][2:] for each in rounds[1:]] for name in names}
                show(f"{case}, on the caller's thread", on_thread)


if __name__ == "__main__":
    main()
