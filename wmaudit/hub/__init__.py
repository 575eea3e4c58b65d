"""A run as Hugging Face Hub repositories, and the way back."""
