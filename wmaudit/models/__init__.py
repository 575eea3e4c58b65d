"""One generation interface over in-process transformers, an OpenAI-compatible server and managed vLLM."""
