# So that the subject follows an overlay that renames or moves the ServiceAccount.
nameReference:
  - kind: ServiceAccount
    fieldSpecs:
      - kind: FlowSchema
        path: spec/rules/subjects/serviceAccount
