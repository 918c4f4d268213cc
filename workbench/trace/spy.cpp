// Sees what happens inside one ATen call: the TensorIterators that it builds, and the copies that it hides.
//
// PyTorch's libraries call TensorIteratorBase::build through their linkage tables, so pointing those entries
// at `observed_build` shows every iterator. spy.py compiles this against the user's own headers, with
// -fno-access-control, since an iterator's config is private.
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <set>
#include <sstream>

#include <ATen/TensorIterator.h>
#include <ATen/record_function.h>
#include <c10/core/DefaultDtype.h>

namespace {

using Clock = std::chrono::steady_clock;
using Path = c10::SmallVector<const char*, 6>;  // ops, outermost first
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using c10::DimVector;
using c10::ScalarType;

constexpr char kBuild[] = "_ZN2at18TensorIteratorBase5buildERNS_20TensorIteratorConfigE";
constexpr size_t kMostKept = 256;  // of one call's distinct iterators, and of its copies

// ---- What is seen ----

struct Tensor {
  ScalarType dtype = ScalarType::Undefined;  // an output that the iterator is to allocate
  c10::DeviceType device = c10::kCPU;
  DimVector shape, strides;
  bool is_number = false;
  int64_t offset = 0;
  const void *identity = nullptr, *storage_address = nullptr;
  // Until the call ends, this keeps a later storage from taking the same address. The data is freed as usual.
  WeakStorage storage{c10::intrusive_ptr<c10::StorageImpl>()};

  explicit Tensor(const at::TensorBase& tensor) {
    if (!tensor.defined()) return;
    dtype = tensor.scalar_type();
    device = tensor.device().type();
    shape.assign(tensor.sizes().begin(), tensor.sizes().end());
    strides.assign(tensor.strides().begin(), tensor.strides().end());
    is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    offset = tensor.storage_offset();
    identity = tensor.unsafeGetTensorImpl();
    if (!tensor.has_storage()) return;
    storage = tensor.storage().getWeakStorageImpl();
    storage_address = tensor.storage().unsafeGetStorageImpl();
  }

  // A loop over rows or over a list makes the same pass at many addresses.
  bool operator==(const Tensor& other) const {
    return dtype == other.dtype && device == other.device && shape == other.shape && strides == other.strides;
  }
};

bool is_plain(const at::TensorBase& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_meta() &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

#define FLAGS(_)                                                                                      \
  _(check_mem_overlap) _(check_all_same_dtype) _(check_all_same_device) _(allow_cpu_scalars)          \
  _(resize_outputs) _(promote_inputs_to_common_dtype) _(promote_integer_inputs_to_float)              \
  _(cast_common_dtype_to_outputs) _(enforce_safe_casting_to_output) _(enforce_linear_iteration)       \
  _(is_reduction)

// What an iterator is built from.
struct Request {
  Path path;
  bool is_cast;  // built within another's build, for a cast temporary
  c10::SmallVector<const char*, 11> flags;
  std::optional<DimVector> static_shape;
  ScalarType static_dtype, default_dtype;
  int outputs;
  c10::SmallVector<Tensor, 4> tensors;
  bool operator==(const Request&) const = default;
};

struct BuiltOperand {
  const char* role;
  ScalarType dtype;
  at::OperandInfo::StrideVector stride_bytes;
  Tensor tensor;
};

struct Iterator {
  Request request;
  int64_t count = 1;
  bool is_built = false;
  DimVector shape;
  ScalarType common_dtype = ScalarType::Undefined;
  c10::SmallVector<BuiltOperand, 4> operands;
};

struct Copy {
  Path path;
  Tensor target, source;
  int64_t count = 0;
  double seconds = 0;
};

struct Thread {
  Path running;
  bool is_watching = false;
  size_t outer = 0;  // how many of the running ops were there when the watched call began
  int builds = 0;    // in progress
  std::vector<Iterator> iterators;
  int64_t iterators_dropped = 0;
  std::vector<Copy> copies;
  size_t copy_depth = 0, copy_index = 0;  // of the copy in progress; its depth is 0 if there is none
  Clock::time_point copy_start;
  std::string report;

  // The first op inside the call is the call itself, sent on by the watcher.
  Path inner_path() const { return Path(running.begin() + std::min(outer + 1, running.size()), running.end()); }
};

thread_local Thread thread;

// ---- Iterators ----

void note_iterator(Request request, const at::TensorIteratorBase* built) {
  for (auto& known : thread.iterators) {
    if (known.request == request && known.is_built == (built != nullptr)) return void(known.count++);
  }
  if (thread.iterators.size() == kMostKept) return void(thread.iterators_dropped++);
  auto& iterator = thread.iterators.emplace_back(Iterator{std::move(request)});
  if (!built) return;
  iterator.is_built = true;
  iterator.shape = built->shape_;
  iterator.common_dtype = built->common_dtype_;
  for (const auto& operand : built->operands_) {
    const char* role = operand.is_read_write ? "read-write" : operand.is_output ? "write" : "read";
    const auto& original = operand.original_tensor_base();
    Tensor tensor(original.defined() ? original : operand.tensor_base());
    iterator.operands.push_back({role, operand.current_dtype, operand.stride_bytes, std::move(tensor)});
  }
}

void observed_build(at::TensorIteratorBase* iterator, at::TensorIteratorConfig& config) {
  auto is_visible = [](const auto& tensor) { return !tensor->defined() || is_plain(*tensor); };
  if (!thread.is_watching || !std::all_of(config.tensors_.begin(), config.tensors_.end(), is_visible)) {
    return iterator->build(config);
  }
  Request request{thread.inner_path(), thread.builds > 0};
#define NOTE_FLAG(name) if (config.name##_) request.flags.push_back(#name);
  FLAGS(NOTE_FLAG)
  request.static_shape = config.static_shape_;
  request.static_dtype = config.static_dtype_.value_or(ScalarType::Undefined);
  request.default_dtype = c10::get_default_dtype_as_scalartype();
  request.outputs = config.num_outputs_;
  for (const auto& tensor : config.tensors_) request.tensors.emplace_back(*tensor);
  thread.builds++;
  try {
    iterator->build(config);
  } catch (...) {
    thread.builds--;
    note_iterator(std::move(request), nullptr);
    throw;
  }
  thread.builds--;
  note_iterator(std::move(request), iterator);
}

// ---- Running ops, and copies ----

void start_copy(const at::Tensor& target, const at::Tensor& source) {
  if (!target.defined() || !source.defined() || !is_plain(target) || !is_plain(source)) return;
  if (target.numel() < 2) return;
  Copy copy{thread.inner_path(), Tensor(target), Tensor(source)};
  auto& copies = thread.copies;
  auto known = std::find_if(copies.begin(), copies.end(), [&](const Copy& other) {
    return other.path == copy.path && other.target == copy.target && other.source == copy.source;
  });
  thread.copy_index = known - copies.begin();
  if (thread.copy_index == kMostKept) return;
  if (known == copies.end()) copies.push_back(std::move(copy));
  thread.copy_depth = thread.running.size();
  thread.copy_start = Clock::now();
}

// A temporary is gone when the call ends. To spread one over the result is the op's own work.
bool is_hidden(const Copy& copy) {
  const bool is_spread = std::count(copy.source.strides.begin(), copy.source.strides.end(), 0) > 0;
  return copy.target.storage.expired() || (copy.source.storage.expired() && !is_spread);
}

std::unique_ptr<at::ObserverContext> on_op_start(const at::RecordFunction& op) {
  thread.running.push_back(op.name());
  if (thread.is_watching && !thread.copy_depth && std::strcmp(op.name(), "aten::copy_") == 0) {
    auto inputs = op.inputs();
    if (inputs.size() > 1 && inputs[0].isTensor() && inputs[1].isTensor()) {
      start_copy(inputs[0].toTensor(), inputs[1].toTensor());
    }
  }
  return nullptr;
}

void on_op_end(const at::RecordFunction&, at::ObserverContext*) {
  if (thread.copy_depth && thread.copy_depth == thread.running.size()) {
    auto& copy = thread.copies[thread.copy_index];
    copy.count++;
    copy.seconds += std::chrono::duration<double>(Clock::now() - thread.copy_start).count();
    thread.copy_depth = 0;
  }
  if (!thread.running.empty()) thread.running.pop_back();
}

// ---- The report, as JSON ----

struct Json {
  std::ostringstream out;

  template <class Items>
  void list(const Items& items) {
    const char* separator = "";
    out << '[';
    for (const auto& item : items) {
      out << std::exchange(separator, ",");
      write(item);
    }
    out << ']';
  }

  // Python reads a struct as an array of its fields, in order.
  template <class First, class... Rest>
  void fields(const First& first, const Rest&... rest) {
    out << '[';
    write(first);
    ((out << ',', write(rest)), ...);
    out << ']';
  }

  void write(bool flag) { out << (flag ? "true" : "false"); }
  void write(int64_t number) { out << number; }
  void write(const char* name) {
    out << '"';
    for (; *name; name++) out << (*name < ' ' || *name > '~' || *name == '"' || *name == '\\' ? '?' : *name);
    out << '"';
  }
  template <class T, unsigned N>
  void write(const c10::SmallVector<T, N>& items) { list(items); }
  template <class T>
  void write(const std::vector<T>& items) { list(items); }
  void write(const std::optional<DimVector>& shape) { shape ? list(*shape) : void(out << "null"); }

  void write(ScalarType dtype) {
    if (dtype == ScalarType::Undefined) return void(out << "null");
    write(std::string(c10::getDtypeNames(dtype).first).c_str());
  }
  void write(const Tensor& x) {
    if (x.dtype == ScalarType::Undefined) return void(out << "null");
    auto storage = reinterpret_cast<int64_t>(x.storage_address);
    auto device = c10::DeviceTypeName(x.device, /*lower_case=*/true);
    fields(x.dtype, int64_t(c10::elementSize(x.dtype)), x.shape, x.strides, x.offset, storage, device.c_str(),
           int64_t(x.identity), x.is_number);
  }
  void write(const BuiltOperand& x) { fields(x.role, x.dtype, x.stride_bytes, x.tensor); }
  void write(const Copy& x) { fields(x.path, x.count, x.target, x.source); }
  void write(const Iterator& x) {
    const auto& r = x.request;
    fields(r.path, x.count, r.is_cast, r.flags, r.static_shape, r.static_dtype, r.default_dtype,
           int64_t(r.outputs), r.tensors, x.is_built, x.shape, x.common_dtype, x.operands);
  }
};

// ---- Linkage tables ----

void redirect(const dl_phdr_info& library, void** slot) {
  const auto address = reinterpret_cast<uintptr_t>(slot);
  const uintptr_t page_size = sysconf(_SC_PAGESIZE), page = address & ~(page_size - 1);
  bool is_read_only = false;
  for (const auto& segment : c10::ArrayRef(library.dlpi_phdr, library.dlpi_phnum)) {
    const uintptr_t start = library.dlpi_addr + segment.p_vaddr, end = start + segment.p_memsz;
    is_read_only |= segment.p_type == PT_GNU_RELRO && start <= address && page + page_size <= end;
  }
  if (is_read_only && mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE)) return;
  *slot = reinterpret_cast<void*>(&observed_build);
  if (is_read_only) mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ);
}

int redirect_library(dl_phdr_info* library, size_t, void* redirected) {
  static std::set<uintptr_t> visited;
  if (!visited.insert(library->dlpi_addr).second) return 0;
  const ElfW(Dyn)* entry = nullptr;
  for (const auto& segment : c10::ArrayRef(library->dlpi_phdr, library->dlpi_phnum)) {
    const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && uintptr_t(&observed_build) - start < segment.p_memsz) return 0;  // this one
    if (segment.p_type == PT_DYNAMIC) entry = reinterpret_cast<const ElfW(Dyn)*>(start);
  }
  uintptr_t value[DT_NUM] = {};
  for (; entry && entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag >= 0 && entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_val;
  }
  // glibc turns these offsets into addresses as it loads; other loaders do not.
  auto address = [&](int tag) { return value[tag] + (value[tag] < library->dlpi_addr ? library->dlpi_addr : 0); };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  for (auto [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(address(table));
    for (const auto& relocation : c10::ArrayRef(relocations, value[size] / sizeof(ElfW(Rela)))) {
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol && std::strcmp(names + symbols[symbol].st_name, kBuild) == 0) {
        redirect(*library, reinterpret_cast<void**>(library->dlpi_addr + relocation.r_offset));
        ++*static_cast<int*>(redirected);
      }
    }
  }
  return 0;
}

at::CallbackHandle callback = 0;

}  // namespace

extern "C" {

// Redirect the libraries that were loaded since the last time. Returns the count of entries so far.
int spy_attach() {
  static int redirected = 0;
  dl_iterate_phdr(redirect_library, &redirected);
  return redirected;
}

void spy_start() {
  auto observer = at::RecordFunctionCallback(on_op_start, on_op_end);
  callback = at::addGlobalCallback(observer.needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}

void spy_stop() { at::removeCallback(callback); }

void spy_begin_call() {
  thread.iterators.clear();
  thread.copies.clear();
  thread.iterators_dropped = thread.copy_depth = 0;
  thread.outer = thread.running.size();
  thread.is_watching = true;
}

// Returns the seconds of the hidden copies.
double spy_end_call() {
  thread.is_watching = false;
  auto& copies = thread.copies;
  std::erase_if(copies, [](const Copy& x) { return !is_hidden(x); });
  double seconds = 0;
  for (auto& copy : copies) {
    seconds += copy.seconds;
    copy.target.storage.reset();
    copy.source.storage.reset();
  }
  for (auto& iterator : thread.iterators) {
    for (auto& tensor : iterator.request.tensors) tensor.storage.reset();
    for (auto& operand : iterator.operands) operand.tensor.storage.reset();
  }
  return seconds;
}

const char* spy_report() {
  Json json;
  const size_t outer = std::min(thread.outer, thread.running.size());
  json.fields(Path(thread.running.begin(), thread.running.begin() + outer), thread.iterators,
              thread.iterators_dropped, thread.copies);
  thread.report = json.out.str();
  return thread.report.c_str();
}
}
