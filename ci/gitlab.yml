# Include this file, and let a job extend .whydied. docs/ci.md has the variables.
.whydied:
  # At the job's own limit GitLab keeps nothing, so the script must end sooner. Change the three together.
  timeout: 1h
  variables:
    RUNNER_SCRIPT_TIMEOUT: 50m
    RUNNER_AFTER_SCRIPT_TIMEOUT: 3m
    WHYDIED_CI_REF: main
    WHYDIED_CI_BUDGET: 10m
    WHYDIED_CI_PYTHON: python3
  script:
    - whydied_checkout="$CI_BUILDS_DIR/whydied-$CI_JOB_ID/checkout"
    - git init --quiet "$whydied_checkout"
    - git -C "$whydied_checkout" fetch --quiet --depth=1 -- "${WHYDIED_CI_REPOSITORY:?}" "$WHYDIED_CI_REF"
    - git -C "$whydied_checkout" checkout --quiet FETCH_HEAD
    - '"$WHYDIED_CI_PYTHON" "$whydied_checkout/ci/steps.py" install'
    - '"$WHYDIED_CI_PYTHON" "$whydied_checkout/ci/steps.py" test investigate'
  # This is a new shell, without what before_script has activated.
  after_script:
    - whydied_home="$CI_BUILDS_DIR/whydied-$CI_JOB_ID"
    - '"$whydied_home/venv/bin/python" "$whydied_home/checkout/ci/steps.py" keep'
    - rm -rf "$whydied_home"
  artifacts:
    when: always
    paths: [whydied-results/]
    reports:
      junit: whydied-results/junit.xml
