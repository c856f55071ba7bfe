/*
 * redirect.c
 *		Has plans call walferry.capture_pg_notify() instead of pg_notify().
 *
 * Only the planner's own copy of a query changes, so nothing that is stored or dumped comes to
 * depend on the extension. A plan depends on the functions that it calls, so DROP EXTENSION
 * invalidates it.
 *
 * For example, a trigger runs PERFORM pg_notify('jobs', '7'). on_plan() finds the call and replaces
 * its function's OID. The executor then calls walferry_capture_pg_notify() in capture.c, which runs
 * pg_notify() and queues a copy for the WAL. A call that never passes the planner hook is not
 * redirected, and capture.c warns of it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "notify/channels.h"
#include "notify/redirect.h"

static planner_hook_type next_planner;
static needs_fmgr_hook_type next_needs_fmgr;

/* Some cached plan may call pg_notify() because there was nothing to redirect it to. */
static bool missed_target;

/* Whether a text column of pg_proc holds `word`, which is in lower case, in any case. */
static bool
column_mentions(HeapTuple function, AttrNumber column, const char *word)
{
	bool is_null;
	Datum value = SysCacheGetAttr(PROCOID, function, column, &is_null);
	char *source;
	bool found;

	if (is_null)
		return false;
	source = TextDatumGetCString(value);
	for (char *c = source; *c != '\0'; c++)
		*c = (char) pg_ascii_tolower((unsigned char) *c);
	found = strstr(source, word) != NULL;
	pfree(source);
	return found;
}

/*
 * Whether this is really the extension's function. If the extension is not installed, any role that
 * can create a schema can take its name, and would have its own code run with every caller's
 * rights. Only a superuser can create a function in C, so we require that.
 */
static bool
is_ours(HeapTuple function)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(function);

	return form->prolang == ClanguageId && !form->prosecdef &&
		   column_mentions(function, Anum_pg_proc_prosrc, "walferry_capture_pg_notify");
}

Oid
redirect_target(void)
{
	static const Oid types[] = {TEXTOID, TEXTOID};
	oidvector *arguments = buildoidvector(types, lengthof(types));
	Oid schema = get_namespace_oid("walferry", true);
	HeapTuple function = SearchSysCache3(PROCNAMEARGSNSP, CStringGetDatum("capture_pg_notify"),
										 PointerGetDatum(arguments), ObjectIdGetDatum(schema));
	Oid target;

	pfree(arguments);
	if (!HeapTupleIsValid(function))
		return InvalidOid;
	target = is_ours(function) ? ((Form_pg_proc) GETSTRUCT(function))->oid : InvalidOid;
	ReleaseSysCache(function);

	/*
	 * The function must be executable by PUBLIC. A cached plan can be run by another role after SET
	 * ROLE, and a REVOKE on our function must not make pg_notify() fail.
	 */
	return OidIsValid(target) && compat_may_execute(target, ACL_ID_PUBLIC) ? target : InvalidOid;
}

static bool
redirect_calls(Node *node, void *context)
{
	/* Every query that is planned pays for this walk, and most of its nodes are leaves. */
	if (node == NULL || IsA(node, Var) || IsA(node, Const) || IsA(node, RangeTblRef))
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, redirect_calls, context, 0);

	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == F_PG_NOTIFY)
	{
		Oid target = redirect_target();

		if (OidIsValid(target))
			((FuncExpr *) node)->funcid = target;
		else
			missed_target = true;
	}
	return expression_tree_walker(node, redirect_calls, context);
}

static PlannedStmt *
on_plan(Query *query, const char *query_string, int options,
		ParamListInfo params COMPAT_PLANNER_PARAMETERS)
{
	if (channels_any)
		redirect_calls((Node *) query, NULL);
	return next_planner(query, query_string, options, params COMPAT_PLANNER_ARGUMENTS);
}

/*
 * Keeps the planner from inlining a SQL function that mentions pg_notify().
 *
 * Inlining happens after on_plan() has walked the query, so an inlined call would escape. The
 * planner does not inline a function for which this hook returns true. Its body is then planned on
 * its own, and passes through on_plan(). A scalar function that is not declared volatile needs no
 * check, because the planner never inlines one whose body is volatile.
 */
static bool
on_needs_fmgr(Oid function_id)
{
	HeapTuple function;
	Form_pg_proc form;
	bool notifies;

	if (next_needs_fmgr != NULL && next_needs_fmgr(function_id))
		return true;
	if (!channels_any)
		return false;

	function = SearchSysCache1(PROCOID, ObjectIdGetDatum(function_id));
	if (!HeapTupleIsValid(function))
		return false;
	form = (Form_pg_proc) GETSTRUCT(function);
	notifies = form->prolang == SQLlanguageId &&
			   (form->provolatile == PROVOLATILE_VOLATILE || form->proretset) &&
			   (column_mentions(function, Anum_pg_proc_prosrc, "pg_notify") ||
				column_mentions(function, Anum_pg_proc_prosqlbody,
								":funcid " CppAsString2(F_PG_NOTIFY) " "));
	ReleaseSysCache(function);
	return notifies;
}

/*
 * Has plans made again if some were not redirected for want of our function. The change to pg_proc
 * may be the one that creates it or grants it.
 */
static void
on_function_change(Datum arg pg_attribute_unused(), int cache pg_attribute_unused(),
				   uint32 hash pg_attribute_unused())
{
	if (missed_target)
		ResetPlanCache();
	missed_target = false;
}

void
redirect_init(void)
{
	next_planner = planner_hook != NULL ? planner_hook : standard_planner;
	planner_hook = on_plan;
	next_needs_fmgr = needs_fmgr_hook;
	needs_fmgr_hook = on_needs_fmgr;
	CacheRegisterSyscacheCallback(PROCOID, on_function_change, (Datum) 0);
}
