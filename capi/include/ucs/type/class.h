/* SPDX-License-Identifier: BSD-3-Clause */
/* Classes with single inheritance, for C. An object starts with that of its superclass, named `super`. */
#ifndef UCS_TYPE_CLASS_H
#define UCS_TYPE_CLASS_H

#include <ucs/sys/compiler_def.h>
#include <ucs/sys/preprocessor.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/class.rs */

typedef struct ucs_class ucs_class_t;

typedef void (*ucs_class_cleanup_func_t)(void *object);

struct ucs_class {
    const char *name;
    /** Of an object. */
    size_t size;
    /** NULL only in `void_class`, the root. */
    ucs_class_t *superclass;
    /** Each constructor has its own arguments, and is called by its name. */
    void (*init)(void);
    ucs_class_cleanup_func_t cleanup;
};

/* End of the generated part. */

/* Generated from capi/services/src/class.rs */

/**
 * Runs the destructors of an object, from its own class to the root. Unless `constructed` is -1, only that
 * many classes take part, counted from the root.
 */
void ucs_class_call_cleanup_chain(ucs_class_t *of, void *object, int constructed);

/** Allocates room for an object, or returns NULL. */
void *ucs_class_malloc(ucs_class_t *of);

/** Frees that room. */
void ucs_class_free(void *object);

/** Logs an error if a constructor has failed and still gave an object. */
void ucs_class_check_new_func_result(ucs_status_t status, void *object);

/* End of the generated part. */

extern ucs_class_t void_class;

END_C_DECLS

/*
 * The symbols of a class. UCC builds macros of its own on the names that start with an underscore, and on
 * the arguments `self`, `_myclass` and `_init_count` of a constructor.
 */
#define UCS_CLASS_SYMBOL_(type, suffix) type##suffix
#define _UCS_CLASS_DECL_NAME(type) UCS_CLASS_SYMBOL_(type, _class)
#define _UCS_CLASS_INIT_NAME(type) UCS_CLASS_SYMBOL_(type, _init)
#define _UCS_CLASS_CLEANUP_NAME(type) UCS_CLASS_SYMBOL_(type, _cleanup)
#define UCS_CLASS_NEW_FUNC_NAME(type) UCS_CLASS_SYMBOL_(type, _new)
#define UCS_CLASS_DELETE_FUNC_NAME(type) UCS_CLASS_SYMBOL_(type, _delete)

/** For `UCS_PP_FOREACH`: a parameter from `(number, type)`, and the argument of that number. */
#define _UCS_CLASS_INIT_ARG_DEFINE(unused, pair) UCS_CLASS_PARAMETER_ pair,
#define UCS_CLASS_PARAMETER_(number, type) type UCS_CLASS_SYMBOL_(arg, number)
#define _UCS_CLASS_INIT_ARG_PASS(unused, number) , UCS_CLASS_SYMBOL_(arg, number)

/** The head of a constructor, from the type and then its own parameters, and that of a destructor. */
#define UCS_CLASS_INIT_FUNC(type, ...) \
    ucs_status_t _UCS_CLASS_INIT_NAME(type)(type *self, UCS_V_UNUSED ucs_class_t *_myclass, \
                                            UCS_V_UNUSED int *_init_count, ##__VA_ARGS__)
#define UCS_CLASS_CLEANUP_FUNC(type) void _UCS_CLASS_CLEANUP_NAME(type)(type *self)

/** Follows those two. `parent` is `void` for a class that has no other. */
#define UCS_CLASS_DEFINE(type, parent) \
    extern ucs_class_t _UCS_CLASS_DECL_NAME(parent); \
    ucs_class_t _UCS_CLASS_DECL_NAME(type) = {#type, sizeof(type), &_UCS_CLASS_DECL_NAME(parent), \
                                              (void (*)(void))_UCS_CLASS_INIT_NAME(type), \
                                              (ucs_class_cleanup_func_t)_UCS_CLASS_CLEANUP_NAME(type)};

/** Starts a constructor, and returns from it if that of `parent` fails. */
#define UCS_CLASS_CALL_SUPER_INIT(parent, ...) \
    { \
        ucs_status_t inherited_ = \
            _UCS_CLASS_INIT_NAME(parent)(&self->super, _myclass->superclass, _init_count, ##__VA_ARGS__); \
        if (inherited_ != UCS_OK) \
            return inherited_; \
        *_init_count += 1; \
    }

/** Constructs an object in place, and gives the status. After a failure, what was built has been destroyed. */
#define UCS_CLASS_INIT(type, object, ...) \
    __extension__({ \
        type *self_ = (type *)(object); \
        int built_ = 1; \
        ucs_status_t result_ = \
            _UCS_CLASS_INIT_NAME(type)(self_, &_UCS_CLASS_DECL_NAME(type), &built_, ##__VA_ARGS__); \
        if (result_ != UCS_OK) \
            ucs_class_call_cleanup_chain(&_UCS_CLASS_DECL_NAME(type), self_, built_); \
        result_; \
    })

/** Allocates it too. `*place` gets the object, or NULL. */
#define UCS_CLASS_NEW(type, place, ...) \
    __extension__({ \
        void *room_ = ucs_class_malloc(&_UCS_CLASS_DECL_NAME(type)); \
        ucs_status_t made_ = room_ ? UCS_CLASS_INIT(type, room_, ##__VA_ARGS__) : UCS_ERR_NO_MEMORY; \
        *(place) = (__typeof__(*(place)))(made_ == UCS_OK ? room_ : (ucs_class_free(room_), (void *)0)); \
        made_; \
    })

/** Destroys an object; the second frees it too. */
#define UCS_CLASS_CLEANUP(type, object) { ucs_class_call_cleanup_chain(&_UCS_CLASS_DECL_NAME(type), object, -1); }
#define UCS_CLASS_DELETE(type, object) { UCS_CLASS_CLEANUP(type, object) ucs_class_free(object); }

/** A function that deletes an object, which it takes as a pointer to `base`. */
#define UCS_CLASS_DECLARE_DELETE_FUNC(type, base) void UCS_CLASS_DELETE_FUNC_NAME(type)(base *object)
#define UCS_CLASS_DEFINE_DELETE_FUNC(type, base) \
    UCS_CLASS_DECLARE_DELETE_FUNC(type, base) UCS_CLASS_DELETE(type, object)

#endif
