"""Turns a build's output into a site that is ready to serve, on any back end. It does blocking I/O."""

from pathlib import Path

from shiponce.orchestrator.sites import extraction, preparation, unused_rules


def assemble(
    source: Path, output: str, site: Path, many_pages: bool, built_at: Path
) -> tuple[preparation.Rules, list[str]]:
    """Moves the source's folder `output` to `site`. Returns the site's rules, and notes for the log."""
    # These are read first, because the folder that is moved may be the whole source.
    notes = unused_rules.in_host_settings(source, is_static=True)
    rule_files = unused_rules.rule_files(source)
    notes += extraction.extract(source, output, site, built_at)
    used = preparation.rule_files_in(site)
    for path in rule_files:
        if Path(path).name not in used:
            notes.append(f"{path} is not used. Put it in the folder that is served, or make the build copy it there.")
    rules, notes_on_rules = preparation.prepare(site, many_pages)
    return rules, notes + notes_on_rules
