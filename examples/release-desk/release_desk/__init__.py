"""Release Desk: reviewers approve or reject release requests."""
