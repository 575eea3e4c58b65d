"""One validated TOML file describes an audit."""
