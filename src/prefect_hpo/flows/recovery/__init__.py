"""What lets a stopped or killed search continue."""
