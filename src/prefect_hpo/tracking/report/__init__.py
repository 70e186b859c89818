"""What a reviewer sees of a search: cautions, Markdown for the run pages, and the HTML report."""
