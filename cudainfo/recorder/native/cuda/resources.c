// The table of allocations, arrays, devices and the like. A freed one keeps its entry until the slot is needed.
#include "driver.h"

enum { ENDED_KEPT = 4096 };
static u32 ended[MOST_RESOURCES];  // A queue of freed slots, oldest first.
static u64 ended_first, ended_end, serials;

static void forget_parents(Header *fresh) { ended_first = ended_end = 0; }
BEFORE_OPENING(forget_parents)

static enum Space space_of(enum Kind kind) {
  if (kind == FAILURE || kind == OVERRUN) return FAILURES;
  if (kind == RESERVATION || kind == DEVICE) return kind == DEVICE ? DEVICES : RESERVATIONS;
  return kind == ARRAY ? ARRAYS : kind == TEXTURE ? TEXTURES : kind == SURFACE ? SURFACES : ADDRESSES;
}

// Texture and surface handles are unique only within a context.
static u64 scope_of(enum Kind kind, u64 context) { return kind == TEXTURE || kind == SURFACE ? context : 0; }

static u32 name_of(const Hook *hook) {
  Item *item = item_add(CALL_NAMES, 0, (uintptr_t)hook);
  if (item && !item->value) item->value = add_name(hook->name);
  return item ? item->value : 0;
}

static u64 bytes_on_gpu(const Resource *it) {
  return it->kind == DEVICE_MEMORY || it->kind == MANAGED_MEMORY ? it->values[2] : 0;
}

static void end(u64 slot, u32 ended_by, u32 stack) {
  Resource *entry = entry_at(&header->resources, slot);
  entry->ended_by = ended_by, entry->ended_from = stack;
  if (checks.nan) nan_freed(entry);
  progress->allocated -= bytes_on_gpu(entry);
  __atomic_store_n(&entry->ended, now(), __ATOMIC_RELEASE);
  item_remove(space_of(entry->kind), scope_of(entry->kind, entry->context), entry->handle);
  ended[ended_end++ % MOST_RESOURCES] = slot;
}

static bool take_slot(u64 *slot) {
  Table *table = &header->resources;
  if (table->count < table->capacity && ended_end - ended_first <= ENDED_KEPT) {
    *slot = table->count++;
    return true;
  }
  if (ended_first == ended_end) return false;
  *slot = ended[ended_first++ % MOST_RESOURCES];
  header->forgotten = ((Resource *)entry_at(table, *slot))->ended;
  return true;
}

void resource_made(const Hook *hook, Resource resource) {
  if (resource.kind != DEVICE) resource.context = current_context(), resource.made_from = stack_here();
  if (!record_lock()) return;
  enum Space space = space_of(resource.kind);
  u64 scope = scope_of(resource.kind, resource.context), slot;
  // The driver reused the handle, so the old resource is gone, though the call that freed it may not have returned.
  Item *item = item_find(space, scope, resource.handle);
  if (item) end(item->value, 0, 0);
  if ((item = item_add(space, scope, resource.handle)) && take_slot(&slot)) {
    resource.serial = ++serials;
    resource.made_by = name_of(hook);
    resource.made = now();
    publish(entry_at(&header->resources, item->value = slot), &resource, sizeof resource);
    if (checks.nan) nan_allocated(&resource);
    progress->allocated += bytes_on_gpu(&resource);
  } else {
    item_remove(space, scope, resource.handle);
    header->lost++;
  }
  record_unlock();
}

Ticket resource_find(enum Kind kind, u64 handle) {
  u64 scope = scope_of(kind, 1) ? current_context() : 0;
  if (!record_lock()) return (Ticket){0, 0};
  Item *item = item_find(space_of(kind), scope, handle);
  Ticket ticket = {item ? item->value : 0, item ? ((Resource *)entry_at(&header->resources, item->value))->serial : 0};
  record_unlock();
  return ticket;
}

void resource_ended(const Hook *hook, Ticket ticket) {
  u32 stack = ticket.serial ? stack_here() : 0;
  if (!ticket.serial || !record_lock()) return;
  Resource *entry = entry_at(&header->resources, ticket.slot);
  if (entry->serial == ticket.serial && !entry->ended) end(ticket.slot, name_of(hook), stack);
  record_unlock();
}

int release_resource(const Hook *hook, int (*call)(u64), enum Kind kind, u64 handle) {
  Ticket ticket = resource_find(kind, handle);
  int status = call(handle);
  if (status == SUCCESS) resource_ended(hook, ticket);
  return status;
}

void resources_ended(const Hook *hook, u64 made_before, bool (*is_gone)(const Resource *, const u64 *), const u64 *by) {
  u32 stack = stack_here();
  if (!record_lock()) return;
  for (u64 slot = 0; slot < header->resources.count; slot++) {
    Resource *entry = entry_at(&header->resources, slot);
    if (!entry->ended && entry->made <= made_before && is_gone(entry, by)) end(slot, name_of(hook), stack);
  }
  record_unlock();
}
