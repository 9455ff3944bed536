"""Trains a logistic model for each campaign, validates it and publishes it.

The steps, with the modules that take them:

1. Count. `impressions`, `labelling` and `examples` turn logs into a `Counts` for each campaign.
2. Fit. `audience` fits one audience campaign, and `impression_fit` fits impression campaigns together.
3. Judge. `validation` measures a fit on examples that it did not see, and `gate` holds back one that looks broken.
4. Publish. `export` writes the ONNX graph, and `publish` checks it against the trainer's own scores.

`train` runs the steps in order. These words have one meaning throughout:

- key: a normalised domain or app bundle, which is one piece of inventory.
- key number: a key's position among the keys of all campaigns, in `KeyFeatures`.
- positive, negative: an example with the outcome, and one without it. These are the two classes.
- tally: a campaign's counts of both classes for one distinct input, which is a key, a day and the fields' values.
- head: one campaign's fitted model.
- name weights: weights on a key's embedding or, when there is no embedding, on the n-grams of its spelling.
- guess: a score that rests on spelling, because neither the key nor a parent domain was learnt from visits.
- term, feature: a field or a pair of fields, and the hash of one of its values. See `bidscore.features.terms`.
"""
