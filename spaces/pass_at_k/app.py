"""Try the metric in a browser."""

from pathlib import Path

import evaluate
import gradio as gr

metric = evaluate.load(str(Path(__file__).with_name("pass_at_k.py")))


def compute(text: str) -> dict[str, object]:
    try:
        return metric.compute(predictions=[list(map(int, line.split())) for line in text.strip().splitlines()])
    except ValueError as error:
        return {"error": str(error)}


outcomes = gr.Textbox("1 0 1 0\n0 0 0 0\n0 1 0 0", lines=6, max_length=10_000, label="Outcomes, one task on each line")
app = gr.Interface(compute, outcomes, gr.JSON(), title="pass@k", flagging_mode="never", analytics_enabled=False)

if __name__ == "__main__":
    app.launch(theme=gr.themes.Base(font=["system-ui"], font_mono=["monospace"]))
