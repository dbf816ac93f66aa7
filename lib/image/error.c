#include "lib/image/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool image_refuse(image_error_t *error, const char *format, ...)
{
    va_list arguments;

    error->fault = IMAGE_REFUSED;
    va_start(arguments, format);
    (void) vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

static const char *slash_before(const char *name)
{
    return '\0' == *name ? "" : "/";
}

bool image_damaged(image_error_t *error, const char *directory, const char *name, const char *what)
{
    (void) image_refuse(error,
                        "the image is damaged: %s%s%s %s. Put back a good copy, or resume from an "
                        "earlier checkpoint.",
                        directory, slash_before(name), name, what);
    error->fault = IMAGE_DAMAGED;
    return false;
}

bool image_cannot_read(image_error_t *error, const char *directory, const char *name, long result)
{
    switch (-result) {
    case ENOENT:
        return image_damaged(error, directory, name, "is missing");
    case ENODATA:
        return image_damaged(error, directory, name, "is cut short");
    case EIO:
    case EBADMSG:
    case EUCLEAN:
        return image_damaged(error, directory, name, "cannot be read from the disk");
    case ENOMEM:
        return image_out_of_memory(error);
    default:
        return image_refuse(error, "cannot read %s%s%s: %s. %s", directory, slash_before(name),
                            name, strerror((int) -result),
                            -EACCES == result ? "Only the user who saved a job can resume it."
                                              : "Put that right, and try again.");
    }
}

static const char *fix_for(long cause)
{
    switch (cause) {
    case ENOSPC:
        return "Free some space there, or choose another directory.";
    case EDQUOT:
        return "Delete some files or have the quota raised, or choose another directory.";
    case EFBIG:
        return "Raise `ulimit -f`, or choose a file system that holds larger files.";
    default:
        return "Put that right, or choose another directory.";
    }
}

bool image_cannot_write(image_error_t *error, const char *directory, const char *name, long result)
{
    return image_refuse(error, "cannot write %s%s%s: %s. %s", directory, slash_before(name), name,
                        strerror((int) -result), fix_for(-result));
}

bool image_out_of_memory(image_error_t *error)
{
    return image_refuse(error, "there is too little memory for the image. Run fewer ranks on each "
                               "node, or raise the memory limit.");
}
