"""What every other package uses: errors, the paths of shipped data, bits of wording, and reports of progress."""
