//! One object's definition: at its drop to record it, and after an undo to compare.

use std::ffi::CStr;

use memory::TryPush;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, ObjectAddress, Oid};

use super::json::Json;
use super::settings::{self, Setting};
use super::whole::{self, PG_PUBLICATION_NAMESPACE, PG_PUBLICATION_REL};
use crate::pg::access::genam::{CatalogIndex, Row};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::indexing::*;
use crate::pg::storage::lmgr::Object;
use crate::pg::utils::mcxt::OrRaise;
use crate::undo::describe::catalog;

const PG_PROC: Oid = pg_sys::ProcedureRelationId;
const COMMENT_BY_OBJECT: CatalogIndex<2> =
    CatalogIndex { catalog: Oid::from_u32(2609), index: 2675, columns: [1, 2] };
const LABEL_BY_OBJECT: CatalogIndex<2> =
    CatalogIndex { catalog: Oid::from_u32(3596), index: 3597, columns: [1, 2] };
const SEQUENCE_BY_OID: CatalogIndex<1> =
    CatalogIndex { catalog: Oid::from_u32(2224), index: 5002, columns: [1] };
const RULE_BY_RELATION: CatalogIndex<1> =
    CatalogIndex { catalog: PG_REWRITE, index: 2693, columns: [3] };

/// An object of JSON that is still open, and apart from it the array of a relation's columns.
#[derive(Default)]
pub struct Definition {
    pub json: Json,
    pub columns: Json,
    /// The roles that it names.
    roles: Vec<Oid>,
}

/// The closed definition of an object as it is now.
pub fn definition(object: Object) -> Vec<u8> {
    let level = settings::NestLevel::begin();
    let Definition { mut json, columns, .. } = Definition::of(object, 0);
    level.end();
    if !columns.bytes.is_empty() {
        json.key("columns").raw(&columns.bytes);
    }
    json.raw(b"}");
    json.bytes
}

/// Opens an object of JSON with the members that identify a catalog's row.
pub fn begin(json: &mut Json, object: Object, column: i32) {
    json.next().raw(b"{").key("catalog").oid(object.catalog).key("oid").oid(object.id);
    if column != 0 {
        json.key("column").number(column);
    }
}

/// Adds the words of `pg_identify_object`.
pub fn identify(json: &mut Json, object: Object, column: i32) {
    let address = address(object, column);
    // SAFETY: core reads the address, and returns C strings or null.
    unsafe {
        json.key("type").c_string(pg_sys::getObjectTypeDescription(&address, true));
        json.key("identity").c_string(pg_sys::getObjectIdentity(&address, true));
    }
}

fn address(object: Object, column: i32) -> ObjectAddress {
    ObjectAddress { classId: object.catalog, objectId: object.id, objectSubId: column }
}

/// Like a scan that collects, but for the effect of `read`.
fn each<const KEYS: usize>(
    index: CatalogIndex<KEYS>,
    key: [Oid; KEYS],
    mut read: impl FnMut(&Row),
) {
    index.scan(key, |row| {
        read(row);
        None::<()>
    });
}

impl Definition {
    /// `column` is 0 for a whole object. It changes settings, and its allocations are not freed.
    pub fn of(object: Object, column: i32) -> Self {
        let mut this = Self::default();
        settings::pin(&settings::FOR_NAMES);
        begin(&mut this.json, object, column);
        identify(&mut this.json, object, column);
        let mut internal_part = None;
        if column != 0 {
            this.relation_name(object.id);
            this.columns_of(object.id, column);
        } else if is_recorded(object.catalog) {
            let index = whole::index_by_oid(object.catalog).expect("each of these has one");
            each(index, [object.id], |row| internal_part = this.row(object, row));
        } else {
            return this;
        }
        this.comments(object, column);
        this.json.key("depends").raw(b"[");
        for dependent in [Some(object), internal_part].into_iter().flatten() {
            this.dependencies(dependent, column);
        }
        this.json.raw(b"]");
        this.role_names();
        this
    }

    /// Returns the internal part whose dependencies count as the object's own.
    fn row(&mut self, object: Object, row: &Row) -> Option<Object> {
        let oid = Datum::from(object.id);
        self.json.key("row").raw(b"{").columns_of(row).raw(b"}");
        let relation = whole::relation_column(object.catalog).and_then(|column| row.oid(column));
        if let Some(relation) = relation {
            self.relation_name(relation);
        }
        match object.catalog {
            PG_CLASS => return self.relation(object.id, row),
            PG_CONSTRAINT => return self.constraint(object.id, row),
            PG_TYPE => self.data_type(object.id, row),
            PG_NAMESPACE => self.note_roles(row, c"nspowner", c"nspacl"),
            PG_PROC => {
                self.note_roles(row, c"proowner", c"proacl");
                if matches!(letter(row, c"prokind"), b'f' | b'p') {
                    self.text("definition", pg_sys::pg_get_functiondef, &[oid]);
                }
            }
            PG_ATTRDEF => self.expression("definition", row, c"adbin", relation),
            PG_TRIGGER => self.text("definition", pg_sys::pg_get_triggerdef, &[oid]),
            PG_REWRITE => self.text("definition", pg_sys::pg_get_ruledef, &[oid]),
            PG_POLICY => {
                self.expression("using", row, c"polqual", relation);
                self.expression("check", row, c"polwithcheck", relation);
            }
            PG_STATISTIC_EXT => {
                self.roles.try_extend(row.oid(c"stxowner")).or_raise();
                self.text("definition", pg_sys::pg_get_statisticsobjdef, &[oid]);
            }
            PG_PUBLICATION_REL => self.expression("using", row, c"prqual", relation),
            _ => {}
        }
        None
    }

    fn relation(&mut self, oid: Oid, row: &Row) -> Option<Object> {
        self.note_roles(row, c"relowner", c"relacl");
        let mut parents = Vec::new();
        each(INHERITS_BY_CHILD, [oid], |row| {
            if parents.is_empty() {
                self.member("inherits", row);
            }
            parents.try_extend(row.oid(c"inhparent")).or_raise();
        });
        if !parents.is_empty() {
            self.json.key("parents").raw(b"[");
            parents.into_iter().for_each(|parent| _ = self.json.next().oid(parent));
            self.json.raw(b"]");
        }
        if let Some(toast) = row.oid(c"reltoastrelid") {
            each(CLASS_BY_OID, [toast], |row| {
                if catalog::value(row, c"reloptions", pg_sys::TEXTARRAYOID).is_some() {
                    self.member("toast", row);
                }
            });
        }
        self.expression("bound", row, c"relpartbound", Some(oid));
        match letter(row, c"relkind") {
            pg_sys::RELKIND_RELATION => self.columns_of(oid, 0),
            pg_sys::RELKIND_PARTITIONED_TABLE => {
                self.columns_of(oid, 0);
                each(PARTITIONED_BY_TABLE, [oid], |row| _ = self.member("partitioned", row));
                self.text("partition_key", pg_sys::pg_get_partkeydef, &[oid.into()]);
            }
            pg_sys::RELKIND_VIEW | pg_sys::RELKIND_MATVIEW => {
                self.columns_of(oid, 0);
                self.json.has_expression = true;
                self.text("definition", pg_sys::pg_get_viewdef, &[oid.into()]);
                let is_own = |row: &Row| letter(row, c"ev_type") == b'1';
                let mut rules =
                    RULE_BY_RELATION.scan([oid], |row| row.oid(c"oid").filter(|_| is_own(row)));
                return Some(Object { catalog: PG_REWRITE, id: rules.pop()? });
            }
            pg_sys::RELKIND_SEQUENCE => {
                each(SEQUENCE_BY_OID, [oid], |row| _ = self.member("sequence", row));
            }
            pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX => {
                if let Some(table) = self.index(oid) {
                    self.relation_name(table);
                }
                self.text("definition", pg_sys::pg_get_indexdef, &[oid.into()]);
            }
            _ => {}
        }
        None
    }

    /// Returns its table.
    fn index(&mut self, oid: Oid) -> Option<Oid> {
        let mut table = None;
        each(INDEX_BY_OID, [oid], |row| table = self.member("index", row).oid(c"indrelid"));
        // Only a column that is an expression can have a statistics target.
        if self.json.has_expression {
            self.columns_of(oid, 0);
        }
        table
    }

    fn constraint(&mut self, oid: Oid, row: &Row) -> Option<Object> {
        let has_own_index = matches!(letter(row, c"contype"), b'p' | b'u' | b'x');
        let index = row.oid(c"conindid").filter(|_| has_own_index).map(Object::relation);
        if let Some(index) = index {
            self.index(index.id);
            each(CLASS_BY_OID, [index.id], |row| _ = self.member("index_class", row));
            each(COMMENT_BY_OBJECT, [index.id, PG_CLASS], |row| {
                _ = self.member("index_comment", row)
            });
        }
        // DETACH PARTITION cuts a foreign key's internal parts loose, and then drops them.
        if letter(row, c"contype") == b'f' && row.oid(c"conparentid").is_none() {
            let parents =
                CatalogAsOf::START.scan(CONSTRAINT_BY_OID, [oid], |row| row.oid(c"conparentid"));
            self.json.flag("is_detached", !parents.is_empty());
        }
        self.text("definition", pg_sys::pg_get_constraintdef, &[oid.into()]);
        index
    }

    fn data_type(&mut self, oid: Oid, row: &Row) {
        self.note_roles(row, c"typowner", c"typacl");
        self.expression("definition", row, c"typdefaultbin", None);
        // SAFETY: it is a row of pg_type.
        let form: pg_sys::FormData_pg_type = unsafe { row.form() };
        if form.typtype as u8 == pg_sys::TYPTYPE_DOMAIN {
            name_type(&mut self.json, "base", form.typbasetype, form.typtypmod, form.typcollation);
        } else if form.typtype as u8 == pg_sys::TYPTYPE_ENUM {
            let json = self.json.key("labels").raw(b"[");
            each(ENUM_BY_TYPE, [oid], |row| _ = json.next().raw(b"{").columns_of(row).raw(b"}"));
            json.raw(b"]");
        }
    }

    /// All that are not dropped, or the one with number `only`.
    fn columns_of(&mut self, relation: Oid, only: i32) {
        self.columns.raw(b"[");
        each(ATTRIBUTE_BY_TABLE, [relation], |row| {
            // SAFETY: it is a row of pg_attribute.
            let form: pg_sys::FormData_pg_attribute = unsafe { row.form() };
            let has_grants = || catalog::value(row, c"attacl", pg_sys::ACLITEMARRAYOID).is_some();
            let is_wanted = if only == 0 {
                form.attnum > 0 || has_grants()
            } else {
                only == i32::from(form.attnum)
            };
            if is_wanted && !form.attisdropped {
                let json = self.columns.next().raw(b"{").columns_of(row);
                name_type(json, "type", form.atttypid, form.atttypmod, form.attcollation);
                json.raw(b"}");
                self.note_grantees(row, c"attacl");
            }
        });
        self.columns.raw(b"]");
    }

    fn comments(&mut self, object: Object, column: i32) {
        let json = self.json.key("comments").raw(b"[");
        each(COMMENT_BY_OBJECT, [object.id, object.catalog], |row| {
            let number = catalog::value(row, c"objsubid", pg_sys::INT4OID);
            if column == 0 || number.is_some_and(|number| number.value() as i32 == column) {
                json.next().raw(b"{").columns_of(row).raw(b"}");
            }
        });
        json.raw(b"]");
        let labels = LABEL_BY_OBJECT.scan([object.id, object.catalog], |_| Some(()));
        json.flag("has_security_label", !labels.is_empty());
    }

    fn dependencies(&mut self, dependent: Object, column: i32) {
        each(DEPEND_BY_DEPENDENT, [dependent.catalog, dependent.id], |row| {
            // SAFETY: it is a row of pg_depend.
            let row: whole::Dependency = unsafe { row.form() };
            if column == 0 || column == row.objsubid {
                let referenced = Object { catalog: row.refclassid, id: row.refobjid };
                begin(&mut self.json, referenced, row.refobjsubid);
                identify(&mut self.json, referenced, row.refobjsubid);
                self.json.key("kind").string(&[row.deptype]).raw(b"}");
            }
        });
    }

    fn note_roles(&mut self, row: &Row, owner: &CStr, grants: &CStr) {
        self.roles.try_extend(row.oid(owner)).or_raise();
        self.note_grantees(row, grants);
    }

    fn note_grantees(&mut self, row: &Row, column: &CStr) {
        let Some(grants) = catalog::value(row, column, pg_sys::ACLITEMARRAYOID) else { return };
        let mut roles = std::ptr::null_mut();
        // SAFETY: it is an `aclitem[]`, and core returns that many OIDs.
        unsafe {
            let grants = pg_sys::pg_detoast_datum(grants.cast_mut_ptr());
            let count = pg_sys::aclmembers(grants.cast(), &mut roles) as usize;
            self.roles.try_extend((0..count).map(|index| *roles.add(index))).or_raise();
        }
    }

    /// Grants are recorded by name, which must still mean the same role at the undo.
    fn role_names(&mut self) {
        self.roles.sort_unstable_by_key(|role| role.to_u32());
        self.roles.dedup();
        self.json.key("roles").raw(b"{");
        for &role in &self.roles {
            self.json.next().raw(b"\"").oid(role).raw(b"\":");
            // SAFETY: core returns a C string or null.
            unsafe { self.json.c_string(pg_sys::GetUserNameFromId(role, true)) };
        }
        self.json.raw(b"}");
    }

    fn relation_name(&mut self, relation: Oid) {
        let address = address(Object::relation(relation), 0);
        self.json.key("relation_oid").oid(relation);
        // SAFETY: core reads the address, and returns a C string.
        unsafe { self.json.key("relation").c_string(pg_sys::getObjectIdentity(&address, false)) };
    }

    fn member<'a>(&mut self, key: &str, row: &'a Row) -> &'a Row {
        self.json.key(key).raw(b"{").columns_of(row).raw(b"}");
        row
    }

    fn expression(&mut self, key: &str, row: &Row, column: &CStr, relation: Option<Oid>) {
        if let Some(tree) = catalog::value(row, column, pg_sys::PG_NODE_TREEOID) {
            self.text(key, pg_sys::pg_get_expr, &[tree, relation.unwrap_or(Oid::INVALID).into()]);
        }
    }

    /// Calls one of the `pg_get_*` functions, with the arguments that it declares.
    fn text(&mut self, key: &str, deparse: unsafe fn(FunctionCallInfo) -> Datum, with: &[Datum]) {
        if self.json.has_expression {
            settings::pin(&settings::FOR_CONSTANTS);
            settings::pin(&settings::FOR_PRINTING);
            // It does not change what a constant means, but its text is compared.
            settings::pin(&[Setting(c"TimeZone", c"UTC")]);
        }
        let arguments: Vec<_> = with.iter().copied().map(Some).collect();
        // SAFETY: by the callers' choice of arguments. Each function returns a `text` or NULL.
        let text = unsafe {
            let text = pgrx::direct_function_call_as_datum(deparse, &arguments);
            text.map(|text| pgrx::varlena_to_byte_slice(text.cast_mut_ptr()))
        };
        match text {
            Some(text) => self.json.key(key).string(text),
            None => self.json.key("missed").string(b"it is newer than the transaction's snapshot"),
        };
    }
}

/// Of any other object only the name is recorded.
#[rustfmt::skip]
fn is_recorded(catalog: Oid) -> bool {
    matches!(
        catalog,
        PG_CLASS | PG_TYPE | PG_PROC | PG_NAMESPACE | PG_CONSTRAINT | PG_ATTRDEF | PG_TRIGGER
            | PG_REWRITE | PG_POLICY | PG_STATISTIC_EXT | PG_PUBLICATION_REL | PG_PUBLICATION_NAMESPACE
    )
}

fn letter(row: &Row, column: &CStr) -> u8 {
    catalog::value(row, column, pg_sys::CHAROID).map_or(0, |letter| letter.value() as u8)
}

fn name_type(json: &mut Json, key: &str, data_type: Oid, modifier: i32, collation: Oid) {
    // SAFETY: look-ups of objects that are there, which return C strings.
    unsafe {
        json.key(key).c_string(pg_sys::format_type_with_typemod(data_type, modifier));
        if collation != Oid::INVALID && collation != pg_sys::get_typcollation(data_type) {
            json.key("collation").c_string(pg_sys::generate_collation_name(collation));
        }
    }
}
