"""The report's pictures, drawn by Matplotlib as inline SVG."""
