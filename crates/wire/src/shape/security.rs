//! The layouts of the APIs for logging in, and for users, ACLs and quotas.

use super::*;

const F64: Shape = Shape::Fixed(8);

pub const SASL_HANDSHAKE_REQUEST: Shape = shape!({ mechanism: STRING });

pub const SASL_HANDSHAKE_RESPONSE: Shape = shape!({ error_code: I16, mechanisms: [STRING] });

pub const SASL_AUTHENTICATE_REQUEST: Shape = shape!({ auth_bytes: BYTES });

pub const SASL_AUTHENTICATE_RESPONSE: Shape =
    shape!({ error_code: I16, error_message: STRING, auth_bytes: BYTES, session_lifetime_ms(1..): I64 });

/// Or a filter for ACLs, which is all that DescribeAcls sends.
pub const ACL: Shape = shape!({
    resource_type: I8,
    resource_name: STRING,
    pattern_type: I8,
    principal: STRING,
    host: STRING,
    operation: I8,
    permission_type: I8,
});

pub const DESCRIBE_ACLS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    error_message: STRING,
    resources: [{
        resource_type: I8,
        resource_name: STRING,
        pattern_type: I8,
        acls: [{ principal: STRING, host: STRING, operation: I8, permission_type: I8 }],
    }],
});

/// DeleteAcls has the same, with filters.
pub const CREATE_ACLS_REQUEST: Shape = shape!({ acls: [ACL] });

pub const CREATE_ACLS_RESPONSE: Shape =
    shape!({ throttle_time_ms: I32, results: [{ error_code: I16, error_message: STRING }] });

pub const DELETE_ACLS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    filter_results: [{
        error_code: I16,
        error_message: STRING,
        matching_acls: [{
            error_code: I16,
            error_message: STRING,
            resource_type: I8,
            resource_name: STRING,
            pattern_type: I8,
            principal: STRING,
            host: STRING,
            operation: I8,
            permission_type: I8,
        }],
    }],
});

const ENTITY: Shape = shape!([{ entity_type: STRING, entity_name: STRING }]);

pub const DESCRIBE_CLIENT_QUOTAS_REQUEST: Shape =
    shape!({ components: [{ entity_type: STRING, match_type: I8, name: STRING }], strict: BOOL });

pub const DESCRIBE_CLIENT_QUOTAS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    error_message: STRING,
    entries: [{ entity: ENTITY, values: [{ key: STRING, value: F64 }] }],
});

pub const ALTER_CLIENT_QUOTAS_REQUEST: Shape =
    shape!({ entries: [{ entity: ENTITY, ops: [{ key: STRING, value: F64, remove: BOOL }] }], validate_only: BOOL });

pub const ALTER_CLIENT_QUOTAS_RESPONSE: Shape =
    shape!({ throttle_time_ms: I32, entries: [{ error_code: I16, error_message: STRING, entity: ENTITY }] });

pub const DESCRIBE_USERS_REQUEST: Shape = shape!({ users: [{ name: STRING }] });

pub const DESCRIBE_USERS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    error_message: STRING,
    results: [{
        user: STRING,
        error_code: I16,
        error_message: STRING,
        credential_infos: [{ mechanism: I8, iterations: I32 }],
    }],
});

pub const ALTER_USERS_REQUEST: Shape = shape!({
    deletions: [{ name: STRING, mechanism: I8 }],
    upsertions: [{ name: STRING, mechanism: I8, iterations: I32, salt: BYTES, salted_password: BYTES }],
});

pub const ALTER_USERS_RESPONSE: Shape =
    shape!({ throttle_time_ms: I32, results: [{ user: STRING, error_code: I16, error_message: STRING }] });
