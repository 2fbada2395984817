"""This package builds and caches compiled programs, keeps them short, and tunes compilation."""
