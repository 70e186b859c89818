"""What orchestration costs, beside a flow glued together by hand."""
