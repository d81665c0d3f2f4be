- id: schedgen-check
  name: schedgen check
  description: Find mistakes in the schedules of spaCy and thinc configs.
  entry: schedgen check
  language: python
  files: \.cfg$
  exclude: (^|/)setup\.cfg$
