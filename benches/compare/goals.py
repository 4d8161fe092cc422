"""Sets Tarsia's results against the peers' and the goals."""

from dataclasses import dataclass

from .jobs import JOBS, SCAN, Job
from .results import Outcome, Result
from .systems import SYSTEMS

# A sparse update may write twice the values that it sets, and this much more.
SPARSE_OVERHEAD = 16 * 1024


@dataclass(frozen=True)
class Row:
    """Every system's result on one job."""

    job: Job
    title: str
    results: dict[str, Result]
    clean_scan: Outcome | None

    def checked(self, system: str) -> Outcome | None:
        return _checked(self.results.get(system))

    @property
    def peers(self) -> dict[str, Outcome]:
        names = [name for name, entry in SYSTEMS.items() if entry.role == "peer"]
        return {name: found for name in names if (found := self.checked(name))}

    @property
    def fastest_peer(self) -> str | None:
        peers = self.peers
        return min(peers, key=lambda name: peers[name].ms, default=None)

    @property
    def ratio(self) -> float | None:
        ours, peer = self.checked("tarsia"), self.fastest_peer
        return self.peers[peer].ms / ours.ms if ours and peer else None

    @property
    def goal(self) -> str:
        job = self.job
        parts = [f"{job.goal:g}×"]
        if job.max_size:
            parts.append(f"≤ {job.max_size}× the smallest peer's bytes")
        if job.max_of_clean_scan:
            parts.append(f"≤ {job.max_of_clean_scan}× the clean scan")
        if job.ahead_of_duckdb:
            parts.append("ahead of DuckDB")
        if any(result.outcome.value_bytes for result in self.results.values()):
            parts.append("writes ≤ 2× the values + 16 KB")
        return "; ".join(parts)

    @property
    def verdict(self) -> str:
        ours, job = self.checked("tarsia"), self.job
        if ours is None:
            result = self.results.get("tarsia")
            return (
                "**no**: failed"
                if result and result.outcome.status == "failed"
                else "unknown"
            )
        written, duckdb = ours.bytes_written or 0, self.checked("duckdb")
        # Each goal as a figure and its limit; either is None if it was not measured.
        limits: dict[str, tuple[float | None, float | None]] = {
            "speed": (job.goal, self.ratio)
        }
        if job.max_size:
            sizes = [peer.bytes_written or 0 for peer in self.peers.values()]
            size = written / min(sizes) if sizes else None
            limits[f"size {size:.2f}×" if size else "size"] = (size, job.max_size)
        if job.max_of_clean_scan:
            cost = ours.ms / self.clean_scan.ms if self.clean_scan else None
            name = f"{cost:.2f}× the clean scan" if cost else "clean scan"
            limits[name] = (cost, job.max_of_clean_scan)
        if job.ahead_of_duckdb:
            limits["DuckDB"] = (ours.ms, duckdb.ms if duckdb else None)
        if ours.value_bytes:
            allowed = 2 * ours.value_bytes + SPARSE_OVERHEAD
            limits[f"{written:,} bytes, {allowed:,} allowed"] = (written, allowed)

        missed, unknown = [], []
        for name, (figure, limit) in limits.items():
            if figure is None or limit is None:
                unknown.append(name)
            elif figure > limit:
                missed.append(name)
        if missed:
            return f"**no**: {'; '.join(missed)}"
        return f"unknown: {'; '.join(unknown)}" if unknown else "yes"


def _checked(result: Result | None) -> Outcome | None:
    return result.outcome if result and result.outcome.status == "ok" else None


def sections(results: list[Result]) -> dict[str, list[Row]]:
    """The rows of each table that was measured, by its heading."""
    tables: dict[tuple[str, int, int], dict[str, dict[str, Result]]] = {}
    for result in results:
        jobs = tables.setdefault((result.shape, result.rows, result.appends), {})
        jobs.setdefault(result.job, {})[result.system] = result
    found: dict[str, list[Row]] = {}
    for (shape, rows, appends), jobs in tables.items():
        clean_scan = _checked(jobs.get(SCAN.name, {}).get("tarsia"))
        found.setdefault(f"{shape}, {rows:,} rows", []).extend(
            Row(job, job.title.format(appends=appends), jobs[name], clean_scan)
            for name, job in JOBS.items()
            if name in jobs
        )
    return found
