// Hooks that record arrays, textures and surfaces. Two 32-bit values share a word, low half first.
#include "driver.h"

typedef struct { size_t width, height; u32 format, channels; } FlatShape;
typedef struct { size_t width, height, depth; u32 format, channels, flags; } Shape;
typedef struct { u32 address_modes[3], filter_mode, flags; } Sampling;
typedef struct { u32 type; u64 handle; } Backing;

static u64 pair(u32 low, u32 high) { return low | (u64)high << 32; }

// An array's values: width, height, depth, format and channels, flags and levels, and the parent mipmapped array.
static void array_made(const Hook *hook, u64 handle, Shape shape, u32 levels, u64 whole) {
  resource_made(hook, (Resource){.kind = ARRAY, .handle = handle, .values = {
    shape.width, shape.height, shape.depth, pair(shape.format, shape.channels), pair(shape.flags, levels), whole}});
}

static int make_flat_array(Hook *hook, int (*call)(u64 *, const FlatShape *), u64 *array, const FlatShape *shape) {
  int status = call(array, shape);
  if (status == SUCCESS)
    array_made(hook, *array, (Shape){shape->width, shape->height, 0, shape->format, shape->channels, 0}, 1, 0);
  return status;
}
WRAP(cuArrayCreate, _v2, make_flat_array, (u64 *array, const FlatShape *shape), (array, shape))

static int make_array(Hook *hook, int (*call)(u64 *, const Shape *), u64 *array, const Shape *shape) {
  int status = call(array, shape);
  if (status == SUCCESS) array_made(hook, *array, *shape, 1, 0);
  return status;
}
WRAP(cuArray3DCreate, _v2, make_array, (u64 *array, const Shape *shape), (array, shape))

static int make_mipmap(Hook *hook, int (*call)(u64 *, const Shape *, unsigned), u64 *array, const Shape *shape,
                       unsigned levels) {
  int status = call(array, shape, levels);
  if (status == SUCCESS) array_made(hook, *array, *shape, levels, 0);
  return status;
}
WRAP(cuMipmappedArrayCreate, , make_mipmap, (u64 *array, const Shape *shape, unsigned levels), (array, shape, levels))

static int get_level(Hook *hook, int (*call)(u64 *, u64, unsigned), u64 *array, u64 whole, unsigned level) {
  int status = call(array, whole, level);
  Shape shape;
  if (status == SUCCESS && !resource_find(ARRAY, *array).serial && ASK(cuArray3DGetDescriptor_v2, &shape, *array))
    array_made(hook, *array, shape, 1, whole);
  return status;
}
WRAP(cuMipmappedArrayGetLevel, , get_level, (u64 *array, u64 whole, unsigned level), (array, whole, level))

static bool is_or_is_level_of(const Resource *resource, const u64 *whole) {
  return resource->kind == ARRAY && (resource->handle == *whole || resource->values[5] == *whole);
}

static int destroy_mipmap(Hook *hook, int (*call)(u64), u64 whole) {
  u64 began = now();
  int status = call(whole);
  if (status == SUCCESS && whole) resources_ended(hook, began, is_or_is_level_of, &whole);
  return status;
}
WRAP(cuMipmappedArrayDestroy, , destroy_mipmap, (u64 whole), (whole))

// A texture's values: resource, resource type and filter mode, address modes x and y, address mode z and flags.
static int make_texture(Hook *hook, int (*call)(u64 *, const Backing *, const Sampling *, const void *), u64 *texture,
                        const Backing *backing, const Sampling *sampling, const void *view) {
  int status = call(texture, backing, sampling, view);
  if (status != SUCCESS) return status;
  Sampling how = sampling ? *sampling : (Sampling){{0}, 0, 0};
  resource_made(hook, (Resource){.kind = TEXTURE, .handle = *texture, .values = {
    backing->handle, pair(backing->type, how.filter_mode),
    pair(how.address_modes[0], how.address_modes[1]), pair(how.address_modes[2], how.flags)}});
  return status;
}
WRAP(cuTexObjectCreate, , make_texture,
     (u64 *texture, const Backing *backing, const Sampling *sampling, const void *view),
     (texture, backing, sampling, view))

static int make_surface(Hook *hook, int (*call)(u64 *, const Backing *), u64 *surface, const Backing *backing) {
  int status = call(surface, backing);
  if (status == SUCCESS)
    resource_made(hook, (Resource){.kind = SURFACE, .handle = *surface, .values = {backing->handle}});
  return status;
}
WRAP(cuSurfObjectCreate, , make_surface, (u64 *surface, const Backing *backing), (surface, backing))

#define DESTROYER(name, kind) \
  static int name(Hook *hook, int (*call)(u64), u64 handle) { return release_resource(hook, call, kind, handle); }
DESTROYER(destroy_array, ARRAY)
DESTROYER(destroy_texture, TEXTURE)
DESTROYER(destroy_surface, SURFACE)
WRAP(cuArrayDestroy, , destroy_array, (u64 handle), (handle))
WRAP(cuTexObjectDestroy, , destroy_texture, (u64 handle), (handle))
WRAP(cuSurfObjectDestroy, , destroy_surface, (u64 handle), (handle))
