"""The tiny base model that makes an audit fit a laptop."""
