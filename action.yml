name: whydied
description: Runs the tests, explains a crash or a hang, and investigates it on the same runner.

inputs:
  run:
    description: The test command. It is split into words, and no shell reads it.
  options:
    description: Options for "whydied run", such as --keep-going.
  hang-timeout:
    description: Take the stacks of a test that makes no progress for this long, and end it. For example 10m.
  budget:
    description: How long to investigate a death. With 0, it is only reported and kept.
    default: 10m
  hunt:
    description: Start the command again and again for this long, until something dies. For example 45m.
  bundles:
    description: In place of run, a folder of artifacts from this workflow's other jobs. Their commands will be run.
  directory:
    description: Where to run.
    default: .
  artifact:
    description: The name of the artifact. Each job of a matrix gets its own by default.
  python:
    description: The Python that installs whydied, 3.8 or newer. It need not be the one under test.
    default: python

outputs:
  died:
    description: Whether there is a bundle, as true or false.
    value: ${{ steps.keep.outputs.died }}
  results:
    description: The folder with death.zip, death.html and death.md.
    value: ${{ steps.keep.outputs.results }}

# An input goes into a variable, and never into the text of a script. Each exec lets a cancel reach whydied.
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        WHYDIED_CI_PYTHON: ${{ inputs.python }}
      run: exec "$WHYDIED_CI_PYTHON" "$GITHUB_ACTION_PATH/ci/steps.py" install

    - id: test
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        WHYDIED_CI_PYTHON: ${{ inputs.python }}
        WHYDIED_CI_RUN: ${{ inputs.run }}
        WHYDIED_CI_OPTIONS: ${{ inputs.options }}
        WHYDIED_CI_HANG_TIMEOUT: ${{ inputs.hang-timeout }}
        WHYDIED_CI_HUNT: ${{ inputs.hunt }}
        WHYDIED_CI_BUDGET: ${{ inputs.budget }}
        WHYDIED_CI_BUNDLES: ${{ inputs.bundles }}
      run: exec "$WHYDIED_CI_PYTHON" "$GITHUB_ACTION_PATH/ci/steps.py" test investigate

    - id: keep
      if: always() && steps.install.outcome == 'success'
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        WHYDIED_CI_PYTHON: ${{ inputs.python }}
      run: exec "$WHYDIED_CI_PYTHON" "$GITHUB_ACTION_PATH/ci/steps.py" keep

    - if: always() && steps.keep.outputs.died == 'true'
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact || format('whydied-{0}-{1}', github.job, steps.keep.outputs.id) }}
        path: ${{ steps.keep.outputs.results }}
