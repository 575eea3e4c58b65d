"""The Gradio demo: `wmaudit demo`, and the Space."""
