//! The words of PostgreSQL that `--redact` keeps, because they identify nobody.

use crate::model::redact::Vocabulary;

pub const VOCABULARY: Vocabulary = Vocabulary {
    names: "postgres postmaster postgresql psql pgbench pgbouncer pg_dump pg_dumpall pg_restore pg_basebackup \
        vacuumdb libpq.so.5 plpgsql.so base global pg_wal pg_xact pg_multixact pg_subtrans pg_tblspc pg_twophase \
        pgsql_tmp pg_control",
    // The list has SQL's common keywords and aggregates. It lacks those that are also common names of columns.
    keywords: "abort access add all alter analyze and any array as asc avg begin between bigint boolean by call \
        cascade case cast check checkpoint close cluster coalesce column commit concurrently conflict constraint copy \
        count create cross current_timestamp cursor database deallocate declare default delete desc discard distinct \
        do drop else end except exclusive execute exists explain fetch filter for foreign from full function grant \
        group having if ilike in index inner insert int integer intersect interval into is join key lateral left like \
        limit listen lock locked materialized max merge min mode not nothing notify now nowait null nulls numeric \
        offset on only or order outer over partition prepare prepared primary recursive references refresh reindex \
        release rename reset returning revoke right rollback row savepoint select set share show skip start sum table \
        text then timestamp to transaction trigger truncate union unique update using vacuum values view when where \
        with",
};
