"""Try the metric's rule judge in a browser. No visitor can name a model or a server."""

from pathlib import Path

import evaluate
import gradio as gr

EXAMPLE = {
    "tasks": "put a mug on the desk",
    "observations": "You arrive at safe 1. The safe 1 is open. In it, you see nothing.",
    "actions": "close safe 1",
    "references": "You close the safe 1.",
    "predictions": "The safe 1 is shut.",
}

metric = evaluate.load(str(Path(__file__).with_name("prediction_judge.py")), keep_in_memory=True)


def compute(*texts: str) -> str:
    try:
        return metric.compute(**{name: [text] for name, text in zip(EXAMPLE, texts, strict=True)})["verdicts"][0]
    except ValueError as error:
        return str(error)


boxes = [gr.Textbox(text, max_length=5000, label=name.removesuffix("s")) for name, text in EXAMPLE.items()]
verdict = gr.Textbox(label="verdict")
app = gr.Interface(compute, boxes, verdict, title="Prediction judge", flagging_mode="never", analytics_enabled=False)

if __name__ == "__main__":
    app.launch(theme=gr.themes.Base(font=["system-ui"], font_mono=["monospace"]))
