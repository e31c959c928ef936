"""Reads other tools' preset formats, without running or opening anything that they name."""

from samplers.toolkit.dialects import Form
from samplers_presets.forms import command_line, ini, lmstudio, modelfile, pairs, tabbyapi

# A Modelfile's prompt and an .ini's values may quote a command, and a script may start with a pair.
FORMS = (
    Form("modelfile", from_text=modelfile.read),
    Form("llamacpp-ini", from_text=ini.read, has_parts=True),
    Form("llamacpp-command", from_text=command_line.read, has_parts=True),
    Form("pairs", from_text=pairs.read),
    Form("lmstudio", from_document=lmstudio.read),
    Form("lmstudio-legacy", from_document=lmstudio.read_legacy),
    Form("tabbyapi-overrides", from_document=tabbyapi.read),
)
