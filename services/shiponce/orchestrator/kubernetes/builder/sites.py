"""Lays out a static site with a Caddy of its own, which serves it by the same rules as the local back end."""

from pathlib import Path

from shiponce.orchestrator.kubernetes.builder import images, kept_files
from shiponce.orchestrator.kubernetes.builder.inputs import BuildLimits
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.orchestrator.sites import assembly, caddyfile

# There is no gateway to compress responses, as there is on the local back end, so the site's own Caddy does it. The
# response to a Range request is not compressed, because its byte offsets refer to the uncompressed file.
_COMPRESSION = ["@whole_file not header Range *", "encode @whole_file zstd gzip"]


def write_image(stage: Stage, source: Path, output: str, many_pages: bool, cache: Path, limits: BuildLimits) -> None:
    served = stage.folder / "root" / "srv"
    served.mkdir(parents=True)
    rules, notes = assembly.assemble(source, output, served / "site", many_pages, built_at=source)
    notes += kept_files.update(
        cache / "hashed", served / "site", limits.keep_hashed_files_seconds, limits.max_kept_hashed_bytes
    )
    for note in notes:
        stage.say(note)
    caddyfile.write(rules, served, first_lines=[*_COMPRESSION, *kept_files.add_to_image(cache / "hashed", served)])
    images.write_site(stage, served.parent)
