"""The last stage: the report, rebuilt only when something that it shows has changed."""

from wmaudit.records import Record
from wmaudit.seeding import fingerprint
from wmaudit.store.files import read_record, write_record
from wmaudit.store.run import Run


class _Built(Record):
    key: str
    summary: str


def report(run: Run) -> str:
    """Write `report/`, and return the summary for the terminal."""
    stamp = run.path / "cache" / "report.json"
    if stamp.exists() and (built := read_record(stamp, _Built)).key == _key(run):
        return built.summary

    from wmaudit.report.build import write_report

    summary = write_report(run)
    write_record(stamp, _Built(key=_key(run), summary=summary))
    return summary


def _key(run: Run) -> str:
    folders = [folder for arm in run.manifest.arms for folder in (*arm.episodes.values(), arm.predictions) if folder]
    files = [file for folder in folders for file in (run.path / folder).glob("*.jsonl")]
    stats = [file.stat() for file in sorted([*files, *(run.path / "report").rglob("*")])]
    return fingerprint(
        str(run.path), run.manifest.model_dump_json(), [(stat.st_size, stat.st_mtime_ns) for stat in stats]
    )
