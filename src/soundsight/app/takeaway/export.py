"""A model's folder that also runs without soundsight or torch."""

from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path

from soundsight import folders, progress
from soundsight.app.takeaway.agreement import Agreement, Float32Model, compare
from soundsight.errors import SoundsightError
from soundsight.extras import needing_extra
from soundsight.folders import PathLike
from soundsight.models import saved
from soundsight.models.model import Model, load
from soundsight.models.paper.networks import Paper
from soundsight.models.readme import write_readme


@dataclass(frozen=True)
class Exported:
    folder: Path
    agreement: Agreement  # with torch in float32
    agreement_by_default: Agreement  # with torch as it runs on this machine's CPU, which may be in bfloat16

    def summary(self) -> str:
        lines = [
            f"{self.folder}: {', '.join(saved.GRAPHS.values())}, the model and its README.md.",
            f"ONNX Runtime against torch in float32, at worst: {self.agreement}.",
        ]
        if self.agreement_by_default != self.agreement:
            lines.append(f"Against torch in bfloat16, as it runs on this CPU: {self.agreement_by_default}.")
        return "\n".join(lines)

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"folder": str(self.folder)}


def export(model: PathLike | Model, out: PathLike) -> Exported:
    """Write the model into the folder `out`, with its parts as ONNX. They are checked against it first."""
    source, folder = load(model, "cpu").folder, Path(out)
    exact = Float32Model(source, "cpu")
    _refuse_what_cannot_be_exported(exact)
    with needing_extra("onnx", "Export"):
        from onnxruntime import InferenceSession  # type: ignore[import-untyped]

        from soundsight.app.takeaway.tracing import trace

    with folders.claim(folder, "model"):
        if folders.has_header(folder, "model") and saved.read_card(folder).fingerprint != exact.card.fingerprint:
            raise SoundsightError(
                f"{folder} holds another model, which would be lost. Delete it, or use another --out."
            )
        progress.note("Exporting, and checking the result.")
        graphs = trace(exact)
        sessions = {part: InferenceSession(graph, providers=["CPUExecutionProvider"]) for part, graph in graphs.items()}
        if not (agreement := compare(exact, sessions)).holds:
            remedy = "Upgrade torch, onnxscript and onnxruntime, and repeat the command."
            raise SoundsightError(f"{source} does not give the same results as ONNX ({agreement}). {remedy}")
        if folder.resolve() != source.resolve():
            saved.copy_model(source, folder)
        for part, graph in graphs.items():
            with folders.atomic(folder / saved.GRAPHS[part]) as partial:
                partial.write_bytes(graph)
        write_readme(folder, exact.card, _instructions(exact, agreement))
    return Exported(folder, agreement, compare(Model(source, "cpu"), sessions))


def _refuse_what_cannot_be_exported(model: Model) -> None:
    if isinstance(model.architecture, Paper) and model.architecture.network == "ave-of":
        problem = f"{model.folder} takes optical flow from OpenCV, which ONNX cannot compute."
        raise SoundsightError(f"{problem} For a network that sees motion, train --network ave-mf.")
    saved.require_intact(model.folder)


def _instructions(model: Model, agreement: Agreement) -> str:
    inputs = model.inputs
    stack = f"{inputs.frames} frames at {inputs.frame_rate:g} a second, " if inputs.frames > 1 else ""
    template = files("soundsight.app.takeaway").joinpath("onnx.md").read_text("utf-8")
    return template.format(stack=stack, agreement=agreement).strip()
