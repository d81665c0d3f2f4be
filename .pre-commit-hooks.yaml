- id: schedgen-check
  name: schedgen check
  description: Find mistakes in the schedules of spaCy and thinc configs.
  entry: schedgen check
  language: python
  additional_dependencies: ["spacy>=3.7.5"]
  files: \.cfg$
  exclude: (^|/)setup\.cfg$
