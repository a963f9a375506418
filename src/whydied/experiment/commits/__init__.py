"""`bisect commits`: which commit brought the death? Only `question` knows how trials are run and judged."""
