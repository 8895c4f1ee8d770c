"""`flue presets`."""

import click

from flue.cli import options


@click.command("presets")
@options.json
def command(json: bool) -> int:
    """List the known ACP harnesses: how each starts, whether it is installed, and whether flue is tested with it.

    Any other program that speaks ACP on stdin and stdout works with `flue delegate --harness PROGRAM --arg ...`.
    """
    import shutil

    from flue.acp.client.presets import PRESETS
    from flue.cli.console import console
    from flue.display.json_lines import json_line
    from flue.display.table import table

    found = [(preset, [preset.program, *preset.arguments_with()], shutil.which(preset.program)) for preset in PRESETS]
    if json:
        listing = [
            {
                "name": preset.name,
                "command": line,
                "installed": bool(path),
                "path": path,
                "tested": bool(preset.tested),
                "testedVersion": preset.tested,
                "package": preset.package,
            }
            for preset, line, path in found
        ]
        console.out(json_line(listing))
    else:
        rows = [
            (preset.name, " ".join(line), bool(path), preset.tested or "no", preset.package)
            for preset, line, path in found
        ]
        console.out(table(("NAME", "COMMAND", "INSTALLED", "TESTED", "NPM PACKAGE"), rows))
    return console.exit_status(0)
