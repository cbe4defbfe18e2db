"""The tests whose own SQL or set-up needs a single server, by a part of their id. They skip on a Citus cluster."""

REASONS = {
    "test_a_process_that_stays_open_reuses_no_position": "it sets back the one sequence",
    "test_racing_writers_of_old_and_new_tenants_reuse_no_position": "it sets back the one sequence",
    "test_a_repair_never_moves_the_sequence_back": "it sets back the one sequence",
    "test_a_copy_into_a_moved_store_reuses_no_position": "it sets back the one sequence",
    "test_verify_reports_positions_that_started_again": "tenants share positions on a cluster",
    "test_an_upgrade_carries_the_roles_grants_over": "it starts from an empty database",
    "test_a_tenant_that_reads_as_empty_fails_against_its_checkpoint": "it leaves the tenant's name on the coordinator",
    "test_closing_a_log_ends_a_query_that_is_blocked_on_a_table": "it looks for the wait on the coordinator",
    "test_no_edit_to_the_tiles_changes_what_is_signed": "Citus refuses to change a row's tenant",
    "copy_a_row_from_another_session": "its SQL joins across shards",
    "test_a_session_that_was_filed_under_the_user_by_an_edit": "its SQL joins across shards",
    "refused_with_the_cause[ALTER TABLE names OWNER": "Citus takes that statement only on its own",
}
