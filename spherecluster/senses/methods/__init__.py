"""The two labelling methods: `classifier`, the default, and `article`."""
