"""What every other package uses: errors and exit statuses, the paths of shipped data, and bits of wording."""
