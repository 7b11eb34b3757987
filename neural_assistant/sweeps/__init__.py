"""Lists of runs that resume, and their result files."""
