// A hash table. hsearch cannot remove entries, and no other library is sure to be installed.
#include "record.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKET_BITS = 14 };
static Item *buckets[1 << BUCKET_BITS];

static Item **link_to(enum Space space, u64 scope, u64 key) {
  Item **link = &buckets[(key + scope + space) * 0x9E3779B97F4A7C15ull >> (64 - BUCKET_BITS)];
  while (*link && !((*link)->key == key && (*link)->scope == scope && (*link)->space == space)) link = &(*link)->next;
  return link;
}

static void unlink_item(Item **link) {
  Item *item = *link;
  *link = item->next;
  free(item);
}

Item *item_find(enum Space space, u64 scope, u64 key) { return *link_to(space, scope, key); }

Item *item_add(enum Space space, u64 scope, u64 key) {
  Item **link = link_to(space, scope, key);
  if (!*link && (*link = malloc(sizeof **link))) **link = (Item){.space = space, .scope = scope, .key = key};
  return *link;
}

void item_remove(enum Space space, u64 scope, u64 key) {
  Item **link = link_to(space, scope, key);
  if (*link) unlink_item(link);
}

void items_remove(enum Space space, bool (*is_gone)(const Item *, u64), u64 argument) {
  for (size_t bucket = 0; bucket < 1 << BUCKET_BITS; bucket++)
    for (Item **link = &buckets[bucket]; *link;)
      if ((*link)->space == space && (!is_gone || is_gone(*link, argument))) unlink_item(link);
      else link = &(*link)->next;
}

// After fork, the parent's items are kept reachable, so that leak checkers do not report them.
void items_forget(void) {
  static void *volatile parents;
  struct { void *earlier; Item *buckets[1 << BUCKET_BITS]; } *kept = malloc(sizeof *kept);
  if (kept) {
    kept->earlier = parents;
    memcpy(kept->buckets, buckets, sizeof buckets);
    parents = kept;
  }
  memset(buckets, 0, sizeof buckets);
}
