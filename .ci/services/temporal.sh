# A Temporal development server, for `flue batch --temporal` and `flue worker`.
conda_forge temporal 'temporalio-cli>=1.7'
temporal=$CI_TOOLS/temporal/bin/temporal
temporal_port=$(free_port)

"$temporal" server start-dev --headless --ip 127.0.0.1 --port "$temporal_port" --log-level error >/dev/null &
at_exit "kill $!"
export FLUE_TEST_TEMPORAL=127.0.0.1:$temporal_port FLUE_TEST_TEMPORAL_CLI=$temporal
wait_for "$temporal" operator namespace describe --address "$FLUE_TEST_TEMPORAL" --namespace default
