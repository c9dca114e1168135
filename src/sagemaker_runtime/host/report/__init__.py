"""Reports, each one HTML file. `page` and `chart` are the pieces that all of them share."""
