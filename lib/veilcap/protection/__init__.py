"""Keys, the protected files, folders of photos and the review page. Nothing here needs torch."""
